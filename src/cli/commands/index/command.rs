//! The flags of `index`, and its steps from the folder to the pages.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::list;
use super::site::{INDEX, Site, is_foreign, write_marked};
use crate::archive::Search;
use crate::base::text::counted;
use crate::cli::args::folders::Folders;
use crate::cli::args::inputs;
use crate::cli::args::time_range::{self, TimeRange};
use crate::cli::ui::{Console, FLAGS};
use crate::format::{Style, html};
use crate::{Error, ErrorKind, Result};

#[derive(Args)]
pub(crate) struct IndexArgs {
    /// The folder to search, with those below it, for files named NAME.data
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The folder to write the pages to [default: DIR]
    #[arg(short, long, value_name = "SITE")]
    output: Option<PathBuf>,
    /// Of an agent's files, only those with some of this stretch, as in 03:10..03:15 or -15m
    #[arg(long, value_name = "FROM..TO", value_parser = time_range::parse, allow_hyphen_values = true)]
    time: Option<TimeRange>,
}

pub(crate) fn run(args: IndexArgs, console: Console) -> Result<ExitCode> {
    let search = Search::run(&args.folder)?;
    let mut has_failed = !search.errors.is_empty();
    for error in search.errors {
        console.error(error);
    }
    let mut profiles = search.profiles;
    if args.time.is_some() {
        keep_those_in_time(&mut profiles, &args)?;
    }
    if profiles.is_empty() {
        let message = format!("there is no file named NAME.data in or below {}", args.folder.display());
        return Err(Error::new(ErrorKind::NotFound, message).with_cure("make one with `nperf record -o NAME.data`"));
    }
    let folder = args.output.as_ref().unwrap_or(&args.folder);
    let index = folder.join(INDEX);
    if is_foreign(&index) {
        let message = format!("will not replace {}, which `nperf index` did not write", index.display());
        return Err(Error::new(ErrorKind::Other, message).with_cure("move it away, or choose a folder with -o SITE"));
    }
    fs::create_dir_all(folder).map_err(|cause| Error::io(format_args!("create {}", folder.display()), &cause))?;

    let mut site = Site::new(folder, &profiles);
    let mut rows = Vec::new();
    for path in &profiles {
        match write_page(&args.folder, path, &mut site, console) {
            Ok(row) => rows.push(row),
            Err(error) => {
                console.error(error);
                has_failed = true;
                rows.push(list::row_without_page(&title_of(path)));
            }
        }
    }
    write_marked(&index, |out| list::write(&rows, out))?;
    console.say(format!("wrote {}, which lists {}", index.display(), counted(rows.len() as u64, "profile")));
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn keep_those_in_time(profiles: &mut Vec<PathBuf>, args: &IndexArgs) -> Result<()> {
    let folders = Folders::among(std::slice::from_ref(&args.folder), &mut args.time.clone(), Duration::ZERO)?;
    let wanted: HashSet<_> = folders.files().collect();
    profiles.retain(|path| wanted.contains(&args.folder.join(path)));
    if profiles.is_empty() { Err(folders.nothing_in_that_time()) } else { Ok(()) }
}

fn title_of(path: &Path) -> String {
    path.with_extension("").to_string_lossy().into_owned()
}

/// Writes the page of the profile at `path` in `root`, and returns its row for the list.
fn write_page(root: &Path, path: &Path, site: &mut Site, console: Console) -> Result<String> {
    let title = title_of(path);
    let profile = inputs::open(&root.join(path))?;
    for warning in profile.warnings() {
        console.detail(format!("{title}: {warning}"));
    }
    let page = site.page_name(path, console);
    let file = site.folder.join(&page);
    let mut style = Style { title: Some(title.clone()), vocabulary: FLAGS, ..Style::default() };
    style.page.index_link = Some("../".repeat(page.components().count() - 1) + INDEX);
    write_marked(&file, |out| html::write(&profile, &style, out))?;
    console.detail(format!("wrote {}", file.display()));
    Ok(list::row(&title, &page, &profile))
}
