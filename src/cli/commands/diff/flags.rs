//! The flags of `diff`, and the outputs that they ask for.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::analysis::diff::Basis;
use crate::cli::args::filters::FilterArgs;
use crate::cli::args::inputs;
use crate::cli::args::show::ShowArgs;
use crate::cli::args::time_range::TimeRange;
use crate::cli::ui::FLAGS;
use crate::format::file::{Destination, Earlier};
use crate::format::{GroupBy, Style, SvgStyle};
use crate::{Error, ErrorKind, Result};

#[derive(Args, Debug)]
pub(crate) struct DiffArgs {
    /// The profile or folder from before
    #[arg(value_name = "A", required_unless_present = "base", conflicts_with_all = ["base", "new"])]
    before: Option<PathBuf>,
    /// The one from after. To compare two stretches of A, leave it out and give --time twice
    #[arg(value_name = "B")]
    after: Option<PathBuf>,
    /// In place of A, several runs from before; a change then counts only if it stands out from their spread
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "new")]
    base: Vec<PathBuf>,
    /// In place of B, several runs from after
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "base")]
    new: Vec<PathBuf>,
    /// Exit with 1 if a run's whole time grows by more than this, beyond noise
    #[arg(long, value_name = "PERCENT", value_parser = threshold)]
    pub(super) fail_total_above: Option<f64>,
    /// Exit with 1 if a function's share grows by more than this many points, beyond noise, and its time grows too
    #[arg(long, value_name = "PERCENT", value_parser = threshold)]
    pub(super) fail_above: Option<f64>,
    /// Compare weights, not shares; a point is then 1% of all of A
    #[arg(long)]
    absolute: bool,
    /// List at most this many functions
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    pub(super) limit: usize,
    /// A file to write besides the table; repeatable. .html is the page, .svg a differential flame graph, .md Markdown,
    /// .json the table for scripts, and .txt the table
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format for stdout, or for files whose ending names none
    #[arg(long, value_enum)]
    format: Option<Kind>,
    /// Print the table as JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The title of the graph and of the Markdown
    #[arg(long, value_name = "TEXT")]
    pub(super) title: Option<String>,
    /// Draw the graph's root at the top
    #[arg(long)]
    inverted: bool,
    /// The graph's root frames
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    pub(super) group_by: GroupBy,
    /// Drop inlined frames
    #[arg(long)]
    pub(super) no_inline: bool,
    #[command(flatten)]
    pub show: ShowArgs,
    #[command(flatten)]
    pub(super) filters: FilterArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Kind {
    #[value(alias = "text")]
    Table,
    #[value(alias = "md")]
    Markdown,
    Json,
    Svg,
    Html,
}

impl Kind {
    fn of_ending(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "txt" => Some(Self::Table),
            "md" | "markdown" => Some(Self::Markdown),
            "json" => Some(Self::Json),
            "svg" => Some(Self::Svg),
            "html" => Some(Self::Html),
            _ => None,
        }
    }
}

fn threshold(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(points) if points.is_finite() && points >= 0.0 => Ok(points),
        _ => Err("give a percentage, as in 5%".into()),
    }
}

pub(super) struct Output<'a> {
    /// `None` stands for stdout.
    pub path: Option<&'a Path>,
    pub kind: Kind,
}

impl DiffArgs {
    /// The runs from before, and those from after. Each side has at least one.
    pub(super) fn sides(&self) -> [&[PathBuf]; 2] {
        match &self.after {
            _ if !self.base.is_empty() => [&self.base, &self.new],
            Some(_) => [self.before.as_slice(), self.after.as_slice()],
            None => [self.before.as_slice(); 2],
        }
    }

    /// The stretch that each side is narrowed to.
    pub(super) fn times(&self) -> Result<[Option<TimeRange>; 2]> {
        let has_two_sides = self.after.is_some() || !self.base.is_empty();
        let message = match self.filters.time[..] {
            [before, after] => return Ok([Some(before), Some(after)]),
            [] | [_] if has_two_sides => return Ok([self.filters.time.first().copied(); 2]),
            [] | [_] => "there is nothing to compare A with",
            _ => "--time is given more than twice",
        };
        Err(Error::new(ErrorKind::InvalidInput, message)
            .with_cure("name two profiles, or two stretches as in: nperf diff DIR --time 02:00..02:10 --time -10m"))
    }

    /// What the tables call each side.
    pub(super) fn labels(&self) -> [String; 2] {
        let [before, after] = self.sides().map(|paths| match paths.len() {
            1 => paths[0].display().to_string(),
            runs => format!("{} and {} more", paths[0].display(), runs - 1),
        });
        if before == after && self.filters.time.len() == 2 {
            return [format!("{before} at the first --time"), format!("{after} at the second")];
        }
        [before, after]
    }

    /// A leak may have the same share of a heap that has doubled.
    pub(super) fn basis(&self, profile: &crate::Profile) -> Basis {
        if self.absolute || profile.meta.is_level() { Basis::Weight } else { Basis::Share }
    }

    pub(super) fn style(&self) -> Style {
        let svg = SvgStyle { inverted: self.inverted, ..SvgStyle::default() };
        Style { title: self.title.clone(), group_by: self.group_by, svg, vocabulary: FLAGS, ..Style::default() }
    }

    /// Stdout and then the files, which are checked.
    pub(super) fn outputs(&self) -> Result<Vec<Output<'_>>> {
        let mut outputs = vec![Output { path: None, kind: self.kind_for_stdout() }];
        for path in self.files() {
            let Some(kind) = Kind::of_ending(path).or(self.format) else {
                let message = format!("the ending of {} names no format for a diff", path.display());
                return Err(Error::new(ErrorKind::InvalidInput, message)
                    .with_cure("end it in .html, .svg, .md, .json or .txt, or give --format"));
            };
            let checked = Destination::of(path).and_then(|to| to.check(Earlier::Discard));
            checked.map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))?;
            inputs::refuse_to_replace(&self.sides().concat(), path)?;
            outputs.push(Output { path: Some(path), kind });
        }
        Ok(outputs)
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.output.iter().filter(|&path| path != "-")
    }

    /// `--format` is for stdout, unless a file needs it and stdout was not asked for by name.
    fn kind_for_stdout(&self) -> Kind {
        let names_stdout = self.output.iter().any(|path| path == "-");
        let file_needs_format = self.files().any(|path| Kind::of_ending(path).is_none());
        match self.format {
            _ if self.json => Kind::Json,
            Some(kind) if names_stdout || !file_needs_format => kind,
            _ => Kind::Table,
        }
    }
}
