//! The `-o` flag and its companions: checks the outputs before the work begins, and writes them after it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::browser::open_in_browser;
use super::output_names::{expand, has_placeholder, set_aside};
use super::vocabulary::FLAGS;
use super::{Console, called_as_perf};
use crate::format::claim::Claim;
use crate::format::file::{Destination, Earlier, buffered, folder_of, has_contents, old_name};
use crate::format::{FORMATS, GroupBy, Style, SvgStyle};
use crate::profiler::NativeFile;
use crate::{Error, ErrorKind, Format, Profile, Result};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub(super) struct OutputArgs {
    /// A file to write, or - for stdout; repeatable. Its ending picks the format: .folded, .svg, .html, .pb.gz,
    /// .speedscope.json, .firefox.json, or else native. %t and %p become the time and the process id
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    /// The format for stdout, and for files whose ending names none
    #[arg(long, value_parser = format_parser())]
    pub format: Option<Format>,
    /// The title of the pictures
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// Show a picture in the browser
    #[arg(long)]
    pub open: bool,
    /// Drop inlined frames
    #[arg(long)]
    pub no_inline: bool,
    /// The root frame of every stack
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub group_by: GroupBy,
    /// What a stack weighs
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    weight: Weight,

    /// The width in pixels [default: the window's]
    #[arg(long, visible_alias = "image-width", value_name = "PIXELS", help_heading = "SVG")]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    width: Option<u32>,
    /// Draw the root at the top
    #[arg(long, help_heading = "SVG")]
    inverted: bool,
    /// The palette [default: hot]
    #[arg(long, visible_alias = "palette", alias = "color", value_name = "PALETTE", help_heading = "SVG")]
    #[arg(value_parser = PossibleValuesParser::new(inferno::flamegraph::Palette::VARIANTS))]
    colors: Option<String>,
    /// Give names that begin alike similar colours, as flamegraph.pl does
    #[arg(long, help_heading = "SVG")]
    hash: bool,
    /// Give a name the same colour in every picture, as is the default
    #[arg(long, alias = "cp", help_heading = "SVG")]
    deterministic: bool,
    /// Leave out frames narrower than this percentage [default: 0.01, or more in a crowded picture]
    #[arg(long, visible_alias = "min-width", value_name = "PERCENT", value_parser = percentage, help_heading = "SVG")]
    minwidth: Option<f64>,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
enum Weight {
    /// Nanoseconds for a clock, else the event's count
    #[default]
    #[value(alias = "time", alias = "period")]
    Event,
    /// The number of samples
    Samples,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(FORMATS.map(|row| row.1))
        .try_map(|name| FORMATS.iter().find(|row| row.1 == name).map(|row| row.0).ok_or("no such format"))
}

pub(super) fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| "give a percentage from 0 to 100, as in 0.1".into())
}

fn misuse(message: impl Into<String>, cure: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

impl OutputArgs {
    pub fn style(&self) -> Style {
        let svg = SvgStyle {
            width: self.width.map(|width| width as usize),
            inverted: self.inverted,
            palette: self.colors.clone(),
            hash: self.hash,
            min_width: self.minwidth,
        };
        Style {
            title: self.title.clone(),
            group_by: self.group_by,
            count_samples: self.weight == Weight::Samples,
            svg,
            vocabulary: FLAGS,
        }
    }

    /// Checks all that can be checked now, and changes no file. `defaults` are the outputs if none was asked for.
    pub fn plan(&self, defaults: &[&str]) -> Result<Outputs> {
        let patterns = match (&self.output[..], self.format) {
            ([], None) => defaults.iter().map(PathBuf::from).collect(),
            ([], Some(_)) => vec!["-".into()],
            (named, _) => named.to_vec(),
        };
        let mut outputs = Outputs {
            list: patterns.into_iter().map(|pattern| self.output_for(pattern)).collect::<Result<_>>()?,
            style: self.style(),
            no_inline: self.no_inline,
            open: self.open,
            planned: SystemTime::now(),
            pid: std::process::id(),
            are_defaults: self.output.is_empty(),
            has_history: false,
            claims: Vec::new(),
        };
        if let Some(format) = self.format.filter(|&format| outputs.list.iter().all(|output| output.format != format)) {
            let message = format!("--format {} contradicts the ending of every output", format.name());
            return Err(misuse(message, "drop --format, or add `-o -` to write that format to stdout"));
        }
        if self.open && !outputs.list.iter().any(Output::is_picture) {
            return Err(misuse("--open has no picture to show", "add `-o NAME.html` or `-o NAME.svg`"));
        }
        outputs.check()?;
        outputs.claim(|pattern| !has_placeholder(pattern, 'p'))?;
        Ok(outputs)
    }

    fn output_for(&self, pattern: PathBuf) -> Result<Output> {
        let is_stdout = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| pattern == **name);
        let format = match Format::of_ending(&pattern).map(|(format, _)| format).or(self.format) {
            Some(format) => format,
            None if pattern == *"-" && called_as_perf() => Format::Native,
            None if pattern == *"-" => {
                let names = FORMATS.map(|row| row.1).join(", ");
                return Err(misuse("`-o -` needs a format", format!("add --format, with one of {names}")));
            }
            None => Format::of_path(&pattern)?,
        };
        if is_stdout && matches!(format, Format::Native | Format::Pprof) && io::stdout().is_terminal() {
            let message = format!("the {} format is binary, and stdout is a terminal", format.name());
            return Err(misuse(message, "redirect stdout, or name a file with -o"));
        }
        Ok(Output { pattern: (!is_stdout).then_some(pattern), format, is_streamed: false })
    }
}

struct Output {
    /// `None` stands for stdout.
    pattern: Option<PathBuf>,
    format: Format,
    /// The recording writes it as it goes.
    is_streamed: bool,
}

impl Output {
    fn is_picture(&self) -> bool {
        self.pattern.is_some() && matches!(self.format, Format::Html | Format::Svg)
    }
}

/// The outputs of one command, checked and not yet written.
pub(super) struct Outputs {
    list: Vec<Output>,
    style: Style,
    no_inline: bool,
    open: bool,
    planned: SystemTime,
    pid: u32,
    are_defaults: bool,
    has_history: bool,
    claims: Vec<Claim>,
}

#[derive(Debug, Default)]
pub(super) struct Written {
    /// The names of the files that were written; stdout is not among them.
    pub files: Vec<String>,
    /// Whether an output failed, which has been printed.
    pub failed: bool,
}

/// Unlike [`io::Stdout`], this does not look for line ends in what it is given.
fn stdout() -> io::Result<File> {
    io::stdout().flush()?;
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

fn cannot_write(path: Option<&Path>, cause: &io::Error) -> Error {
    let Some(path) = path else { return Error::io("write to stdout", cause) };
    let error = Error::io(format_args!("write {}", path.display()), cause);
    match cause.kind() {
        io::ErrorKind::NotFound => error.with_cure(format!("create the folder {}", folder_of(path).display())),
        io::ErrorKind::AlreadyExists => error.with_cure("give the output another name, or remove that file"),
        io::ErrorKind::ResourceBusy => {
            error.with_cure("give -o another name; %t and %p in it become the time and an id")
        }
        io::ErrorKind::IsADirectory => error.with_cure("name a file in that folder"),
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            error.with_cure("name a file in a folder that you may write to, with -o")
        }
        _ => error,
    }
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn uses_stdout(&self) -> bool {
        self.list.iter().any(|output| output.pattern.is_none())
    }

    /// Sets what `%p` becomes, which is nperf's own process id until then.
    pub fn set_pid(&mut self, pid: u32) -> Result<()> {
        self.pid = pid;
        self.claim(|pattern| has_placeholder(pattern, 'p'))
    }

    /// Keeps other recorders from the outputs that `pick` picks. A name with the time in it finds a free one instead.
    fn claim(&mut self, pick: impl Fn(&Path) -> bool) -> Result<()> {
        for output in &self.list {
            let is_picked = output.pattern.as_ref().is_some_and(|name| pick(name) && !has_placeholder(name, 't'));
            if is_picked && let Some(path) = self.path(output, None) {
                let refuse = |cause| cannot_write(Some(&path), &cause);
                if let Destination::File(file) = Destination::of(&path).map_err(refuse)? {
                    self.claims.push(Claim::of(&file).map_err(refuse)?);
                }
            }
        }
        Ok(())
    }

    /// The files that writing would replace.
    pub fn displaced_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for output in &self.list {
            let Some(path) = self.path(output, None) else { continue };
            if output.format == Format::Native && has_contents(&path) {
                files.extend(path.canonicalize().map(|path| old_name(&path)));
            }
            files.push(path);
        }
        files
    }

    fn path(&self, output: &Output, dump_time: Option<SystemTime>) -> Option<PathBuf> {
        Some(expand(output.pattern.as_ref()?, dump_time.unwrap_or(self.planned), self.pid, dump_time.is_some()))
    }

    fn check(&self) -> Result<()> {
        let mut taken = Vec::new();
        for output in &self.list {
            output.format.writer().map(drop)?;
            let path = self.path(output, None);
            let check = |to: Destination| to.check(output.format.earlier()).map(|()| to);
            let checked = path.as_deref().map(|path| Destination::of(path).and_then(check));
            let destination = checked.transpose().map_err(|cause| cannot_write(path.as_deref(), &cause))?;
            if taken.contains(&destination) {
                let name = path.as_deref().unwrap_or(Path::new("stdout")).display();
                return Err(misuse(format!("{name} is named as an output twice"), "give each output its own file"));
            }
            taken.push(destination);
        }
        Ok(())
    }

    /// Opens the first native output, to be written as the recording goes. A history needs a file that it can write
    /// afresh, so to a pipe it goes only at the end.
    pub fn open_stream(&mut self, has_history: bool, console: Console) -> Result<Option<NativeFile>> {
        self.has_history = has_history;
        let Some(at) = self.list.iter().position(|output| output.format == Format::Native) else { return Ok(None) };
        let path = self.path(&self.list[at], None);
        let refuse = |cause| cannot_write(path.as_deref(), &cause);
        let destination = path.as_deref().map(Destination::of).transpose().map_err(refuse)?;
        let name = path.as_ref().map_or("stdout".into(), |path| path.display().to_string());
        let stream = match destination {
            Some(Destination::File(regular)) => {
                if self.are_defaults {
                    keep_earlier_recording(&regular, console).map_err(refuse)?;
                }
                let file = Destination::File(regular.clone()).replace(Earlier::KeepProfile, |_| Ok(()));
                file.and_then(|file| NativeFile::regular(name, regular, file)).map_err(refuse)?
            }
            _ if has_history => return Ok(None),
            pipe => {
                let open = move || pipe.map_or_else(stdout, |pipe| pipe.replace(Earlier::Discard, |_| Ok(())));
                NativeFile::stream(name, open)
            }
        };
        self.list[at].is_streamed = true;
        Ok(Some(stream))
    }

    /// Writes `whole` to the native outputs and `filtered` to the others. With `stamp`, every name gets the time.
    /// A streamed output is left to the recording, though a history's gets its stamped copy.
    pub fn write(&self, whole: &Profile, filtered: &Profile, stamp: bool, console: Console) -> Written {
        let drops_inlined = self.no_inline && self.list.iter().any(|output| output.format != Format::Native);
        let without_inlined = drops_inlined.then(|| filtered.without_inlined_frames());
        let dump_time = stamp.then(SystemTime::now);
        let (mut written, mut picture) = (Written::default(), None);
        let mut due: Vec<_> =
            self.list.iter().filter(|output| !output.is_streamed || (stamp && self.has_history)).collect();
        // A reader that has stopped must not hold up the files.
        let is_file = |path: PathBuf| matches!(Destination::of(&path), Ok(Destination::File(_)));
        due.sort_by_key(|output| !self.path(output, dump_time).is_some_and(is_file));
        for output in due {
            let path = self.path(output, dump_time);
            let profile = match output.format {
                Format::Native => Ok(whole),
                _ => without_inlined.as_ref().map_or(Ok(filtered), Result::as_ref),
            };
            let outcome = profile
                .map_err(|error| cannot_write(path.as_deref(), &io::Error::other(error.to_string())))
                .and_then(|profile| self.write_one(profile, output.format, path.as_deref()));
            match (outcome, path) {
                (Ok(()), None) => {}
                (Ok(()), Some(path)) => {
                    written.files.push(path.display().to_string());
                    if output.is_picture() && (picture.is_none() || output.format == Format::Html) {
                        picture = Some(path);
                    }
                }
                (Err(error), _) => {
                    console.error(error);
                    written.failed = true;
                }
            }
        }
        if let Some(picture) = picture.filter(|_| self.open && !stamp)
            && let Err(why) = open_in_browser(&picture)
        {
            console.warn(format_args!("cannot show {}: {why}\n  open it yourself, or set BROWSER", picture.display()));
        }
        written
    }

    fn write_one(&self, profile: &Profile, format: Format, path: Option<&Path>) -> Result<()> {
        let write = format.writer()?;
        let fill = |out: &mut dyn Write| write(profile, &self.style, out);
        let outcome = match path {
            Some(path) => Destination::of(path).and_then(|to| to.replace(format.earlier(), fill)).map(drop),
            None => stdout().and_then(|out| buffered(out, fill)),
        };
        match outcome {
            // The reader has all that it wants, as `head` does.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(path, &cause)),
            _ => Ok(()),
        }
    }
}

/// An incident cannot be recorded again, so no recording under the default name is ever lost to a later one.
fn keep_earlier_recording(file: &Path, console: Console) -> io::Result<()> {
    if !has_contents(file) {
        return Ok(());
    }
    // perf's scripts look for the last one in `perf.data.old`, so there it is the one before that needs a name.
    let earlier = if called_as_perf() { old_name(file) } else { file.to_owned() };
    if has_contents(&earlier) {
        let kept = set_aside(&earlier, file)?;
        console.say(format_args!("kept an earlier recording as {}", kept.file_name().unwrap_or_default().display()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        outputs: OutputArgs,
    }

    /// `@` in the line stands for the folder.
    fn plan(folder: &Path, line: &str) -> Result<Outputs> {
        let words = line.split(' ').map(|word| word.replace('@', folder.to_str().unwrap()));
        Flags::parse_from(["nperf".into()].into_iter().chain(words)).outputs.plan(&[])
    }

    #[test]
    fn bad_outputs_are_refused_up_front_and_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        for (line, culprit) in [
            ("-o @/a.svg -o @/no/a.svg", "create the folder"),
            ("-o @", "directory"),
            ("-o @/a.png", ".folded"),
            ("-o @/a.svg -o @/./a.svg", "twice"),
            ("-o -", "--format"),
            ("-o @/a.svg --format folded", "contradicts"),
            ("-o @/a.folded --open", "no picture"),
        ] {
            let error = plan(folder.path(), line).err().expect(line).to_string();
            assert!(error.contains(culprit), "{line}: {error}");
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn one_failure_does_not_cost_the_other_outputs() {
        let folder = tempfile::tempdir().unwrap();
        let profile = |text: &str| crate::import::read_bytes(text.as_bytes(), "input").unwrap();
        std::fs::create_dir(folder.path().join("gone")).unwrap();
        let mut outputs =
            plan(folder.path(), "-o @/a.data -o @/gone/a.svg -o @/b.txt -o @/c.data --format folded").unwrap();
        std::fs::remove_dir(folder.path().join("gone")).unwrap();
        assert!(outputs.open_stream(false, Console::default()).unwrap().unwrap().name.ends_with("a.data"));
        let written = outputs.write(&profile("a 1\nb 2\n"), &profile("a 1\n"), false, Console::default());
        assert!(written.failed);
        assert_eq!(written.files.len(), 2);
        assert_eq!(std::fs::read_to_string(&written.files[0]).unwrap(), "a 1\n");
        assert_eq!(Profile::open(&written.files[1]).unwrap().traces().count(), 2);
    }
}
