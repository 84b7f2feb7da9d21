//! Picks a format, and has its writer write a profile.

use std::io::{self, Write};
use std::path::Path;

use super::expansion::check_spelled_out;
use super::file::{Destination, Earlier, buffered};
use super::style::Style;
use crate::base::{Error, ErrorKind, Result};
use crate::profile::Profile;

/// A format that a [`Profile`] can be written in.
///
/// Each but the first two needs the cargo feature of its name. Without it, writing is an
/// [`Unsupported`](ErrorKind::Unsupported) error.
///
/// If several events were recorded, `Native`, `Html` and `Pprof` hold them all, and the others only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// nperf's own, which holds everything: `.data`, or any ending that is not another format's.
    Native,
    /// Folded stacks, a line each: `.folded`.
    Folded,
    /// A flame graph: `.svg`.
    Svg,
    /// An interactive page that needs no network: `.html`.
    Html,
    /// For `go tool pprof`, Pyroscope and Parca: `.pb.gz` or `.pprof`.
    Pprof,
    /// For speedscope, with the samples in time order: `.speedscope.json`.
    Speedscope,
    /// For Firefox Profiler: `.firefox.json`.
    Firefox,
}

/// Each format's name, which is also its feature's, and its endings. They are in the order of the variants.
pub(crate) const FORMATS: [(Format, &str, &[&str]); 7] = [
    (Format::Native, "native", &[".data"]),
    (Format::Folded, "folded", &[".folded"]),
    (Format::Svg, "svg", &[".svg"]),
    (Format::Html, "html", &[".html"]),
    (Format::Pprof, "pprof", &[".pb.gz", ".pprof"]),
    (Format::Speedscope, "speedscope", &[".speedscope.json"]),
    (Format::Firefox, "firefox", &[".firefox.json"]),
];

/// Endings that promise something which a native file is not.
const MISLEADING: &str = "json jsonl txt text png jpg jpeg gif webp pdf svgz htm xml md csv tsv yaml yml collapsed \
                          speedscope firefox pb proto gz tgz bz2 xz zst zip tar";

type Writer = fn(&Profile, &Style, &mut dyn Write) -> io::Result<()>;

impl Format {
    pub(crate) fn name(self) -> &'static str {
        let (_, name, _) = FORMATS[self as usize];
        name
    }

    /// What becomes of a file that one of this format replaces.
    pub(crate) fn earlier(self) -> Earlier {
        if self == Self::Native { Earlier::KeepProfile } else { Earlier::Discard }
    }

    /// Whether it holds every series of a profile, and not just the one that is shown.
    #[cfg(feature = "cli")]
    pub(crate) fn holds_all_series(self) -> bool {
        matches!(self, Self::Native | Self::Html | Self::Pprof)
    }

    /// The format whose ending a file name has, and that ending.
    pub(crate) fn of_ending(path: &Path) -> Option<(Self, &'static str)> {
        let name = path.file_name()?.as_encoded_bytes().to_ascii_lowercase();
        for (format, _, endings) in FORMATS {
            for &ending in endings {
                if name.ends_with(ending.as_bytes()) {
                    return Some((format, ending));
                }
            }
        }
        None
    }

    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        if let Some((format, _)) = Self::of_ending(path) {
            return Ok(format);
        }
        let ending = path.extension().unwrap_or_default();
        if !MISLEADING.split(' ').any(|misleading| ending.eq_ignore_ascii_case(misleading)) {
            return Ok(Self::Native);
        }
        let mut choices = Vec::new();
        for (_, name, endings) in FORMATS {
            choices.push(format!("{} ({name})", endings.join(" or ")));
        }
        let message = format!("cannot write {}: no format has the ending .{}", path.display(), ending.display());
        Err(Error::new(ErrorKind::InvalidInput, message).with_cure(format!("end the name in {}", choices.join(", "))))
    }

    /// Fails if this build lacks the format.
    pub(crate) fn writer(self) -> Result<impl Fn(&Profile, &Style, &mut dyn Write) -> io::Result<()>> {
        let write = self.unchecked_writer()?;
        Ok(move |profile: &Profile, style: &Style, out: &mut dyn Write| {
            if self.spells_out_stacks() {
                check_spelled_out(profile)?;
            }
            write(profile, style, out)
        })
    }

    /// The others store the profile's tables, and so stay about as small as those.
    fn spells_out_stacks(self) -> bool {
        !matches!(self, Self::Native | Self::Html)
    }

    fn unchecked_writer(self) -> Result<Writer> {
        match self {
            Self::Native => Ok(|profile, _, out| super::native::write(profile, out)),
            Self::Folded => Ok(super::folded::write),
            #[cfg(feature = "svg")]
            Self::Svg => Ok(super::svg::write),
            #[cfg(feature = "html")]
            Self::Html => Ok(super::html::write),
            #[cfg(feature = "pprof")]
            Self::Pprof => Ok(super::pprof::write),
            #[cfg(feature = "speedscope")]
            Self::Speedscope => Ok(super::speedscope::write),
            #[cfg(feature = "firefox")]
            Self::Firefox => Ok(super::firefox::write),
            #[allow(unreachable_patterns, reason = "which arms there are depends on the features")]
            _ => {
                let name = self.name();
                Err(Error::new(ErrorKind::Unsupported, format!("this build of nperf cannot write the {name} format"))
                    .with_cure(format!("turn on nperf's cargo feature `{name}`")))
            }
        }
    }
}

impl Profile {
    /// Saves the profile in the [`Format`] that the path's ending picks. One that would mislead, such as `.json` or
    /// `.png`, is refused.
    ///
    /// The file appears whole or not at all. The native format keeps an earlier recording as `NAME.old`, and refuses
    /// to displace any other file.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let folder = folder.path();
    /// # std::fs::write(folder.join("stacks.folded"), "main;parse 3\n")?;
    /// let profile = nperf::Profile::open(folder.join("stacks.folded"))?;
    /// profile.save(folder.join("stacks.data"))?;
    /// assert!(profile.save(folder.join("stacks.png")).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = Format::of_path(path)?;
        let write = format.writer()?;
        let failed = |cause: io::Error| Error::io(format_args!("write {}", path.display()), &cause);
        let destination = Destination::of(path).map_err(failed)?;
        destination.replace(format.earlier(), |out| write(self, &Style::default(), out)).map_err(failed)?;
        Ok(())
    }

    /// Writes the profile to a stream, which needs no buffer of its own.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("stacks.folded");
    /// # std::fs::write(&path, "main;parse 3\n")?;
    /// let mut text = Vec::new();
    /// nperf::Profile::open(path)?.write(nperf::Format::Folded, &mut text)?;
    /// assert_eq!(text, b"main;parse 3\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn write(&self, format: Format, out: impl Write) -> Result<()> {
        let write = format.writer()?;
        buffered(out, |out| write(self, &Style::default(), out))
            .map_err(|cause| Error::io(format_args!("write the profile as {}", format.name()), &cause))
    }
}
