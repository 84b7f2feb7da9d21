//! The `-o` flag and its companions.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::values::percentage;
use crate::Format;
use crate::cli::outputs::OutputRequest;
use crate::cli::ui::FLAGS;
use crate::format::{FORMATS, GroupBy, PageStyle, Style, SvgStyle};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub(crate) struct OutputArgs {
    /// A file to write, or - for stdout; repeatable. Its ending picks the format: .folded, .svg, .html, .pb.gz,
    /// .speedscope.json, .firefox.json, or else native. %t and %p become the time and the process id
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format for stdout, and for files whose ending names none
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,
    /// The title of the pictures
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Show a picture in the browser
    #[arg(long)]
    open: bool,
    /// Drop inlined frames
    #[arg(long)]
    no_inline: bool,
    /// The root frame of every stack
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    group_by: GroupBy,
    /// What a stack weighs
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    weight: Weight,
    /// Put the source and the instructions of the hottest functions into the HTML page
    #[arg(long)]
    with_code: bool,
    /// Where else to look for the binaries of those functions.
    #[arg(skip)]
    pub debug_dirs: Vec<PathBuf>,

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
    PossibleValuesParser::new(FORMATS.map(|(_, name, _)| name)).try_map(|given| {
        let mut formats = FORMATS.into_iter().map(|(format, ..)| format);
        formats.find(|format| format.name() == given).ok_or("no such format")
    })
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
            page: PageStyle { with_code: self.with_code.then(|| self.debug_dirs.clone()), ..PageStyle::default() },
            vocabulary: FLAGS,
        }
    }

    pub fn request(&self) -> OutputRequest {
        OutputRequest {
            patterns: self.output.clone(),
            format: self.format,
            style: self.style(),
            no_inline: self.no_inline,
            open: self.open,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::Parser;

    use super::*;
    use crate::cli::outputs::{Contents, Outputs};
    use crate::cli::ui::Console;
    use crate::{Profile, Result};

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        outputs: OutputArgs,
    }

    /// `@` in the line stands for the folder.
    fn plan(folder: &Path, line: &str) -> Result<Outputs> {
        let words = line.split(' ').map(|word| word.replace('@', folder.to_str().unwrap()));
        Flags::parse_from(["nperf".into()].into_iter().chain(words)).outputs.request().plan(&[])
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
        assert!(outputs.open_stream(Console::default()).unwrap().unwrap().name.ends_with("a.data"));
        let contents = Contents { whole: &profile("a 1\nb 2\n"), filtered: &profile("a 1\n") };
        let written = outputs.write(contents, Console::default());
        assert!(written.failed);
        assert_eq!(written.files.len(), 2);
        assert_eq!(std::fs::read_to_string(&written.files[0]).unwrap(), "a 1\n");
        assert_eq!(Profile::open(&written.files[1]).unwrap().traces().count(), 2);
    }
}
