//! The flags of `agent`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use crate::archive::Limits;
use crate::archive::push::{Client, Credentials, Destination, Labels, Server};
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::args::values;
use crate::cli::ui::Console;
use crate::profiler::Rotation;
use crate::{Builder, Error, ErrorKind, Result};

const USUAL_FREQUENCY: u64 = 99;
const SHORTEST_STRETCH: Duration = Duration::from_millis(10);
const LONGEST_STRETCH: Duration = Duration::from_secs(86_400);

#[derive(Args)]
#[command(mut_arg("freq", |flag| flag.help("Samples a second of each running thread, or `max` [default: 99]")))]
pub(crate) struct AgentArgs {
    #[command(flatten)]
    pub(super) sampling: SamplingArgs,

    /// The folder to write to, which no other agent does
    #[arg(long, value_name = "FOLDER", help_heading = "Folder")]
    pub(super) dir: PathBuf,
    /// Begin a new file this often
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = stretch, help_heading = "Folder")]
    pub(super) every: Duration,
    /// Delete the agent's files when they are this old
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = age, help_heading = "Folder")]
    keep: Duration,
    /// Delete the oldest when all take more than this, as in 500M or 2G
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = values::bytes, help_heading = "Folder")]
    max_size: u64,

    /// Also send each stretch to the Pyroscope server at this URL
    #[arg(long, value_name = "URL", help_heading = "Pushing")]
    push: Option<String>,
    /// A label for what is sent; repeatable [default: service_name and hostname]
    #[arg(long, value_name = "NAME=VALUE", requires = "push", help_heading = "Pushing")]
    label: Vec<String>,
    /// The tenant, for a server that has several
    #[arg(long, value_name = "ID", requires = "push", help_heading = "Pushing")]
    tenant: Option<String>,
    /// A file with USER:PASSWORD or a token [default: the variable NPERF_PUSH_CREDENTIALS]
    #[arg(long, value_name = "FILE", requires = "push", help_heading = "Pushing")]
    push_credentials: Option<PathBuf>,
    /// How old a stretch the server still takes
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = age, help_heading = "Pushing")]
    push_window: Duration,
}

fn stretch(text: &str) -> Result<Duration, String> {
    let length = values::seconds(text)?;
    if !(SHORTEST_STRETCH..=LONGEST_STRETCH).contains(&length) {
        return Err("a stretch lasts from 10ms to 1d".into());
    }
    Ok(length)
}

/// `--keep 7` would otherwise mean seconds, and delete a week's files.
fn age(text: &str) -> Result<Duration, String> {
    match values::seconds(text)? {
        length if length.is_zero() || !text.contains(char::is_alphabetic) => {
            Err("give a time above 0 with its unit, as in 12h or 7d".into())
        }
        length => Ok(length),
    }
}

impl AgentArgs {
    pub(super) fn builder(&self, console: Console) -> Result<Builder> {
        let mut builder = self.sampling.builder(console)?;
        builder.options.usual_frequency = USUAL_FREQUENCY;
        Rotation::prepare(&mut builder.options, self.every);
        Ok(builder)
    }

    pub(super) fn limits(&self) -> Limits {
        Limits { age: self.keep, bytes: self.max_size }
    }

    /// `service` is what the targets are called.
    pub(super) fn destination(&self, service: &str, console: Console) -> Result<Option<Destination>> {
        let Some(url) = &self.push else { return Ok(None) };
        let credentials = self.push_credentials.clone().map_or(Credentials::Environment, Credentials::File);
        let client = Client::new(Server { url, tenant: self.tenant.as_deref(), credentials })?;
        if client.sends_a_secret_in_the_clear() {
            console.warn(format_args!("the credentials go to {} unencrypted\n  use an https URL", client.name()));
        }
        if self.every >= self.push_window {
            return Err(Error::new(ErrorKind::InvalidInput, "each stretch would be too old to push")
                .with_cure("make --every shorter than --push-window"));
        }
        Ok(Some(Destination { client, labels: Labels::new(&self.label, service)?, window: self.push_window }))
    }

    /// What Pyroscope is to call the targets.
    pub(super) fn service(&self, builder: &Builder) -> String {
        let targets = &builder.options.targets;
        let last_part = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
        let of_process = || {
            let stat = nperf_sampler::procfs::process_stat(self.sampling.first_pid()?)?;
            Some(String::from_utf8_lossy(&stat.name).into_owned())
        };
        let of_command = || last_part(self.sampling.command.first().filter(|_| targets.is_empty())?.as_ref());
        let name = targets.names.first().cloned().or_else(of_process).or_else(of_command);
        let name = name.or_else(|| last_part(targets.cgroup.as_ref()?));
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| "machine".into())
    }
}
