//! Checks a command's outputs before the work begins, and keeps other recorders from them.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use super::names;
use super::output::{Output, cannot_write, display_name, misuse};
use crate::base::Pid;
use crate::cli::ui::FLAGS;
use crate::format::Style;
use crate::format::claim::Claim;
use crate::format::file::{Destination, has_contents, old_name};
use crate::{Format, Result};

/// What the user asked to have written.
pub(crate) struct OutputRequest {
    /// They may hold `%t` and `%p`.
    pub patterns: Vec<PathBuf>,
    /// For stdout, and for files whose ending names no format.
    pub format: Option<Format>,
    pub style: Style,
    /// Drop inlined frames, except from native files.
    pub no_inline: bool,
    /// Show a picture in the browser.
    pub open: bool,
}

impl OutputRequest {
    /// In the default style.
    pub fn new(patterns: Vec<PathBuf>) -> Self {
        let style = Style { vocabulary: FLAGS, ..Style::default() };
        Self { patterns, format: None, style, no_inline: false, open: false }
    }

    /// Checks all that can be checked now, and changes no file. `defaults` are the outputs if none was asked for.
    pub fn plan(self, defaults: &[&str]) -> Result<Outputs> {
        let patterns = match (&self.patterns[..], self.format) {
            ([], None) => defaults.iter().map(PathBuf::from).collect(),
            ([], Some(_)) => vec!["-".into()],
            (named, _) => named.to_vec(),
        };
        let list = patterns.into_iter().map(|pattern| Output::new(pattern, self.format)).collect::<Result<Vec<_>>>()?;
        if let Some(format) = self.format
            && list.iter().all(|output| output.format != format)
        {
            let message = format!("--format {} contradicts the ending of every output", format.name());
            return Err(misuse(message, "drop --format, or add `-o -` to write that format to stdout"));
        }
        if self.open && !list.iter().any(Output::is_picture) {
            return Err(misuse("--open has no picture to show", "add `-o NAME.html` or `-o NAME.svg`"));
        }
        if self.style.page.with_code.is_some() && list.iter().all(|output| output.format != Format::Html) {
            return Err(misuse("--with-code has no page to put the code in", "add `-o NAME.html`"));
        }
        let mut outputs = Outputs {
            list,
            request: self,
            planned_at: SystemTime::now(),
            pid: Pid::own(),
            has_history: false,
            has_told_of_series: AtomicBool::new(false),
            claims: Vec::new(),
        };
        outputs.check()?;
        outputs.claim(|pattern| !names::has_pid(pattern))?;
        Ok(outputs)
    }
}

/// The outputs of one command, checked and not yet written.
pub(crate) struct Outputs {
    pub(super) list: Vec<Output>,
    pub(super) request: OutputRequest,
    /// What `%t` and `%p` become.
    planned_at: SystemTime,
    pub(super) pid: Pid,
    /// The recording keeps only its last stretch.
    pub(super) has_history: bool,
    /// The user knows that some outputs leave series out, and need not hear it with each dump.
    pub(super) has_told_of_series: AtomicBool,
    claims: Vec<Claim>,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn has_native(&self) -> bool {
        self.list.iter().any(|output| output.format == Format::Native)
    }

    pub fn uses_stdout(&self) -> bool {
        self.list.iter().any(|output| output.pattern.is_none())
    }

    /// Sets what `%p` becomes, which is nperf's own process id until then.
    pub fn set_pid(&mut self, pid: Pid) -> Result<()> {
        self.pid = pid;
        self.claim(names::has_pid)
    }

    /// Tells it that the recording keeps only its last stretch.
    pub fn set_has_history(&mut self) {
        self.has_history = true;
    }

    /// Keeps other recorders from the outputs that `pick` picks. A name with the time in it finds a free one instead.
    fn claim(&mut self, pick: impl Fn(&Path) -> bool) -> Result<()> {
        for output in &self.list {
            let Some(pattern) = &output.pattern else { continue };
            if !pick(pattern) || names::has_time(pattern) {
                continue;
            }
            let path = names::expand(pattern, self.planned_at, self.pid);
            let refuse = |cause| cannot_write(Some(&path), &cause);
            if let Destination::File(file) = Destination::of(&path).map_err(refuse)? {
                self.claims.push(Claim::of(&file).map_err(refuse)?);
            }
        }
        Ok(())
    }

    /// The files that writing would replace.
    pub fn displaced_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for output in &self.list {
            let Some(path) = self.path(output) else { continue };
            if output.format == Format::Native && has_contents(&path) {
                files.extend(path.canonicalize().map(|path| old_name(&path)));
            }
            files.push(path);
        }
        files
    }

    /// `None` stands for stdout.
    pub(super) fn path(&self, output: &Output) -> Option<PathBuf> {
        let pattern = output.pattern.as_ref()?;
        Some(names::expand(pattern, self.planned_at, self.pid))
    }

    fn check(&self) -> Result<()> {
        let mut taken = Vec::new();
        for output in &self.list {
            // This fails if the build lacks the format.
            let _writer = output.format.writer()?;
            let path = self.path(output);
            let destination = match &path {
                Some(path) => Some(writable_destination(path, output.format)?),
                None => None,
            };
            if taken.contains(&destination) {
                let name = display_name(path.as_deref());
                return Err(misuse(format!("{name} is named as an output twice"), "give each output its own file"));
            }
            taken.push(destination);
        }
        Ok(())
    }
}

fn writable_destination(path: &Path, format: Format) -> Result<Destination> {
    let refuse = |cause| cannot_write(Some(path), &cause);
    let destination = Destination::of(path).map_err(refuse)?;
    destination.check(format.earlier()).map_err(refuse)?;
    Ok(destination)
}
