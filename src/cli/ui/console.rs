//! Messages for the user, on stderr.

use std::fmt::Display;
use std::io::Write;

use clap::Args;

use crate::base::text::printable;

#[derive(Args, Clone, Copy, Debug, Default)]
pub(crate) struct Console {
    /// Say more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Messages")]
    pub verbose: u8,
    /// Print no progress and no summary; warnings still show
    #[arg(short, long, global = true, help_heading = "Messages")]
    pub quiet: bool,
}

impl Console {
    pub fn error(self, message: impl Display) {
        print(&format!("error: {message}"));
    }

    pub fn warn(self, message: impl Display) {
        print(&format!("warning: {message}"));
    }

    pub fn warn_of_each(self, messages: impl IntoIterator<Item = impl Display>) {
        for message in messages {
            self.warn(message);
        }
    }

    /// Progress and summaries.
    pub fn say(self, message: impl Display) {
        if !self.quiet {
            print(&message.to_string());
        }
    }

    /// What only `-v` shows.
    pub fn detail(self, message: impl Display) {
        if self.verbose > 0 {
            print(&message.to_string());
        }
    }
}

/// Messages quote names from targets. A closed stderr, as after a hang-up, must not cost the outputs.
fn print(message: &str) {
    let lines: String = message.split('\n').map(|line| printable(line) + "\n").collect();
    let _ = std::io::stderr().write_all(lines.as_bytes());
}
