//! The labels of what is pushed, held to Pyroscope's default limits.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::text::printable;
use crate::base::{Error, ErrorKind, Result};
use crate::format::pprof::pyroscope::SAMPLE_LABELS;

/// A series may have 30. The rest are for nperf's and the server's own.
const MOST_LABELS: usize = 20;
const LONGEST_NAME: usize = 1024;
const LONGEST_VALUE: usize = 2048;

pub(crate) struct Labels(BTreeMap<String, String>);

impl Labels {
    /// Each text is `NAME=VALUE`. `service` stands unless one of them is a `service_name`.
    pub fn new(texts: &[String], service: &str) -> Result<Self> {
        let mut labels = BTreeMap::from([("service_name".to_owned(), service.to_owned())]);
        for text in texts {
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            if let Some(flaw) = flaw_of(name, value) {
                let message = format!("the label `{:.60}` {flaw}", printable(text));
                return Err(Error::new(ErrorKind::InvalidInput, message).with_cure("write it as in --label region=eu"));
            }
            labels.insert(name.into(), value.into());
        }
        if labels.len() > MOST_LABELS {
            let message = format!("there are more labels than the limit of {MOST_LABELS}");
            return Err(Error::new(ErrorKind::InvalidInput, message).with_cure("leave some out"));
        }
        Ok(Self(labels))
    }

    /// Those of one request. `kind` is Pyroscope's name for what the profile measures.
    pub(super) fn to_json(&self, kind: &str, host: &str) -> Value {
        // Without `__delta__`, the server takes allocations for running totals, and subtracts each from the next.
        let mut all = BTreeMap::from([("__name__", kind), ("__delta__", "false"), ("hostname", host)]);
        all.extend(self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        all.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
    }
}

fn flaw_of(name: &str, value: &str) -> Option<&'static str> {
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter));
    if value.is_empty() {
        Some("has no value")
    } else if !is_word {
        Some("needs a name of letters, digits, `_` and `.`, that begins with no digit")
    } else if name.starts_with("__") || SAMPLE_LABELS.contains(&name) {
        Some("has a name that nperf or the server sets")
    } else if name.len() > LONGEST_NAME || value.len() > LONGEST_VALUE {
        Some("is longer than the limits of 1,024 bytes for a name and 2,048 for a value")
    } else {
        None
    }
}
