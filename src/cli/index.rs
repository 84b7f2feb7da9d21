//! `nperf index`: a static site with a page for each profile in a folder, and a list of them all.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::console::Console;
use super::vocabulary::FLAGS;
use super::{inputs, time_range};
use crate::base::text::time_weight;
use crate::base::text::{counted, duration, percent};
use crate::format::Style;
use crate::format::file::{Destination, Earlier, folder_of};
use crate::format::html::{self, escape};
use crate::{Error, ErrorKind, Profile, Result, Unit};

/// The first line of every file that this command writes, and so may replace.
const MARK: &str = "<!-- Written by `nperf index`, whose next run replaces it. -->\n";
const INDEX: &str = "index.html";

#[derive(Args)]
pub(super) struct IndexArgs {
    /// The folder to search, with those below it, for files named NAME.data
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The folder to write the pages to [default: DIR]
    #[arg(short, long, value_name = "SITE")]
    output: Option<PathBuf>,
}

pub(super) fn run(args: IndexArgs, console: Console) -> Result<ExitCode> {
    let site = args.output.as_ref().unwrap_or(&args.folder);
    let mut failures = 0;
    let mut fail = |error| {
        console.error(error);
        failures += 1;
    };
    let profiles = find_profiles(&args.folder, &mut fail)?;
    if profiles.is_empty() {
        let message = format!("there is no file named NAME.data in or below {}", args.folder.display());
        return Err(Error::new(ErrorKind::NotFound, message).with_cure("make one with `nperf record -o NAME.data`"));
    }
    let index = site.join(INDEX);
    if is_foreign(&index) {
        let message = format!("will not replace {}, which `nperf index` did not write", index.display());
        return Err(Error::new(ErrorKind::Other, message).with_cure("move it away, or choose a folder with -o SITE"));
    }
    fs::create_dir_all(site).map_err(|cause| Error::io(format_args!("create {}", site.display()), &cause))?;

    let mut taken: HashSet<_> = profiles.iter().map(|path| path.with_extension("html")).collect();
    let mut rows = Vec::new();
    for path in &profiles {
        let title = path.with_extension("").to_string_lossy().into_owned();
        let row = inputs::open(&args.folder.join(path)).and_then(|profile| {
            profile.warnings().for_each(|warning| console.detail(format!("{title}: {warning}")));
            let page = page_name(path, site, &mut taken, console);
            let style = Style { title: Some(title.clone()), vocabulary: FLAGS, ..Style::default() };
            write_marked(&site.join(&page), |out| html::write(&profile, &style, out))?;
            console.detail(format!("wrote {}", site.join(&page).display()));
            Ok(row(&title, &page, &profile))
        });
        rows.push(row.unwrap_or_else(|error| {
            fail(error);
            format!("<tr><td>{}<td colspan=4 class=faint>This profile has no page.\n", escape(&title))
        }));
    }
    write_marked(&index, |out| {
        let list = include_str!("../../web/src/index.html");
        write!(out, "{}{list}{}</table>\n</html>\n", html::HEAD, rows.concat())
    })?;
    console.say(format!("wrote {}, which lists {}", index.display(), counted(rows.len() as u64, "profile")));
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Their paths from `root`, in order. Each folder is searched once, under its own name rather than a link's.
fn find_profiles(root: &Path, fail: &mut dyn FnMut(Error)) -> Result<Vec<PathBuf>> {
    let (mut profiles, mut seen) = (Vec::new(), HashSet::new());
    let (mut folders, mut links) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = folders.pop().or_else(|| links.pop()) {
        let is_root = folder.as_os_str().is_empty();
        let full = if is_root { root.into() } else { root.join(&folder) };
        let mut search = || -> io::Result<()> {
            let about = fs::metadata(&full)?;
            if !seen.insert((about.dev(), about.ino())) {
                return Ok(());
            }
            for entry in fs::read_dir(&full)? {
                let entry = entry?;
                let (path, kind) = (folder.join(entry.file_name()), fs::metadata(entry.path()));
                if kind.as_ref().is_ok_and(|kind| kind.is_dir()) {
                    if entry.file_type()?.is_symlink() { &mut links } else { &mut folders }.push(path);
                } else if path.extension() == Some("data".as_ref()) && kind.map_or(true, |kind| kind.is_file()) {
                    // A pipe would block. A dangling link is kept, so that opening it names it.
                    profiles.push(path);
                }
            }
            Ok(())
        };
        match search().map_err(|cause| Error::io(format_args!("search the folder {}", full.display()), &cause)) {
            Err(error) if is_root => return Err(error),
            Err(error) => fail(error),
            Ok(()) => {}
        }
    }
    profiles.sort();
    Ok(profiles)
}

/// Whether there is something at `path` that this command did not write.
fn is_foreign(path: &Path) -> bool {
    let mut start = [0; MARK.len()];
    let mut is_marked =
        || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MARK.as_bytes();
    fs::symlink_metadata(path).is_ok_and(|found| !(found.is_file() && is_marked()))
}

/// `NAME.html`, or `NAME-2.html` and so on where that is the index or someone else's file.
fn page_name(profile: &Path, site: &Path, taken: &mut HashSet<PathBuf>, console: Console) -> PathBuf {
    let usual = profile.with_extension("html");
    let is_occupied = is_foreign(&site.join(&usual));
    if !is_occupied && usual != Path::new(INDEX) {
        return usual;
    }
    let mut number = 1u64;
    let page = loop {
        number += 1;
        let mut name = profile.with_extension("").into_os_string();
        name.push(format!("-{number}.html"));
        if !is_foreign(&site.join(&name)) && taken.insert(name.clone().into()) {
            break PathBuf::from(name);
        }
    };
    if is_occupied {
        let (kept, instead) = (site.join(usual), site.join(&page));
        console.warn(format!(
            "kept {}, which `nperf index` did not write; using {}",
            kept.display(),
            instead.display()
        ));
    }
    page
}

fn write_marked(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    fs::create_dir_all(folder_of(path))
        .and_then(|()| Destination::of(path))
        .and_then(|file| file.replace(Earlier::Discard, |out| out.write_all(MARK.as_bytes()).and_then(|()| fill(out))))
        .map(drop)
        .map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))
}

fn row(title: &str, page: &Path, profile: &Profile) -> String {
    let (meta, summary) = (&profile.meta, profile.summary());
    let known = |is_known: bool, text: String| if is_known { text } else { "–".into() };
    let utc = time_range::utc(meta.unix_start());
    let date = known(meta.started_at.is_some(), utc.get(..19).unwrap_or(&utc).replace('T', " "));
    let length = known(meta.has_times(), duration(meta.duration));
    let cpu = known(meta.unit == Unit::Nanoseconds, time_weight(summary.on_cpu_ns));
    let unsampled = summary.unsampled_by_cause().map_or(String::new(), |text| {
        let class = if summary.lacks_much(meta.period) { " class=much" } else { "" };
        format!("<small{class}>{}</small>", escape(&text))
    });
    let busy = if summary.on_cpu_ns > 0 { summary.on_cpu_ns } else { summary.weight };
    let functions = profile.function_weights();
    let hottest = functions.iter().find(|row| row.function.is_some() && row.own > 0).map_or("–".into(), |row| {
        format!("<code title=\"{0}\">{0}</code><small>{1:.1}%</small>", escape(row.name), percent(row.own, busy))
    });
    let (link, title, target) = (link(page), escape(title), escape(&meta.target));
    format!(
        "<tr><td><a href=\"{link}\">{title}</a><small title=\"{target}\">{target}</small>\
         <td>{date}<td>{length}<td>{cpu}{unsampled}<td>{hottest}\n"
    )
}

/// A relative URL. Unescaped, `host:1` would read as a scheme, and `#`, `?` and `%` as more than a name.
fn link(page: &Path) -> String {
    let mut url = String::new();
    for &byte in page.as_os_str().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"-._/".contains(&byte) {
            url.push(byte.into());
        } else {
            let _ = write!(url, "%{byte:02X}");
        }
    }
    url
}
