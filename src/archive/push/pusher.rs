//! The thread that sends files in their order, and keeps its place in the folder's state.
//!
//! The server cannot tell a repeat, so a request counts as sent from just before its last byte leaves, unless the
//! answer says that it was not stored.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use nperf_sampler::spawn_thread;
use serde_json::json;

use super::client::{Client, Outcome};
use super::labels::Labels;
use crate::archive::folder::Folder;
use crate::archive::name::StretchName;
use crate::archive::state::PushCursor;
use crate::base::text::counted;
use crate::base::{Error, Result};
use crate::format::pprof::pyroscope::{self, Part};
use crate::profile::Profile;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The longest that a server may ask for.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(600);
/// How long the last files may take at the end. Those that are left go with the next start.
const FAREWELL: Duration = Duration::from_secs(3);
/// A request with nothing to store, which Pyroscope answers with 400.
const PROBE: &[u8] = br#"{"series":[]}"#;

pub(crate) struct Destination {
    pub client: Client,
    pub labels: Labels,
    /// The server takes nothing that began longer ago.
    pub window: Duration,
}

pub(crate) struct Pusher {
    news: SyncSender<()>,
    /// It hangs up when the thread ends.
    alive: Receiver<()>,
}

impl Pusher {
    pub fn start(folder: Arc<Folder>, destination: Destination) -> Result<Self> {
        let (news, inbox) = sync_channel(1);
        let (heartbeat, alive) = sync_channel(0);
        let sender = Sender { folder, destination, inbox, outage: None, too_old: 0 };
        let work = move || {
            sender.run();
            drop(heartbeat);
        };
        spawn_thread("push", work).map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self { news, alive })
    }

    /// Another file is finished.
    pub fn wake(&self) {
        let _ = self.news.try_send(());
    }

    pub fn finish(self) {
        self.wake();
        drop(self.news);
        let _ = self.alive.recv_timeout(FAREWELL);
    }
}

struct Sender {
    folder: Arc<Folder>,
    destination: Destination,
    inbox: Receiver<()>,
    outage: Option<Outage>,
    /// The files that have been passed over since the last message.
    too_old: u64,
}

struct Outage {
    pause: Duration,
    /// A profile would be lost or refused, so empty requests find out when the server is back.
    needs_probe: bool,
}

/// The agent is ending, and has no time to wait for the server.
struct Ending;

impl Sender {
    fn run(mut self) {
        loop {
            while let Some((name, parts_done)) = self.folder.next_to_push() {
                if self.push_file(&name, parts_done).is_err() {
                    return;
                }
                let _ = self.folder.set_pushed(PushCursor { serial: name.serial.saturating_add(1), part: 0 });
            }
            self.tell_of_old_files();
            if self.inbox.recv().is_err() {
                return;
            }
        }
    }

    fn push_file(&mut self, name: &StretchName, parts_done: u64) -> Result<(), Ending> {
        if self.is_too_old(name) {
            self.too_old += 1;
            return Ok(());
        }
        let profile = match Profile::open(self.folder.path_of(name)) {
            Ok(profile) => profile,
            Err(error) => {
                self.warn(format!("a stretch is not pushed: {error}"));
                return Ok(());
            }
        };
        for (index, part) in (0..).zip(pyroscope::parts(&profile)).skip(parts_done as usize) {
            let Part { kind, gzipped: Some(gzipped) } = part else {
                self.warn(format!("a stack in {name} is not pushed: its names are longer than the server takes"));
                continue;
            };
            let labels = self.destination.labels.to_json(&kind, &profile.meta.host);
            let samples = json!([{ "rawProfile": BASE64_STANDARD.encode(gzipped) }]);
            let body = json!({ "series": [{ "labels": labels, "samples": samples }] }).to_string();
            while !self.try_part(name, index, body.as_bytes())? {
                if self.is_too_old(name) {
                    self.too_old += 1;
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn is_too_old(&self, name: &StretchName) -> bool {
        let age = Duration::try_from(Timestamp::now().duration_since(name.start));
        age.is_ok_and(|age| age > self.destination.window)
    }

    /// Returns whether the part is done with. If not, it has paused.
    fn try_part(&mut self, name: &StretchName, part: u64, body: &[u8]) -> Result<bool, Ending> {
        let client = &self.destination.client;
        if self.outage.as_ref().is_some_and(|outage| outage.needs_probe)
            && !matches!(client.post(PROBE, || Ok(())), Outcome::Stored | Outcome::Refused(_))
        {
            return self.pause(None).map(|()| false);
        }

        let cursor_at = |part| self.folder.set_pushed(PushCursor { serial: name.serial, part });
        let (why, needs_probe, asked_pause) = match client.post(body, || cursor_at(part + 1)) {
            Outcome::Stored => {
                self.end_outage();
                return Ok(true);
            }
            Outcome::Refused(why) => {
                self.warn(format!("{} refuses {name}: {why}", client.name()));
                self.end_outage();
                return Ok(true);
            }
            Outcome::Unknown(why) => {
                let server = client.name();
                self.warn(format!("{server} may lack {name}, which is not sent again lest it count twice: {why}"));
                self.outage = Some(Outage { pause: FIRST_PAUSE, needs_probe: true });
                return Ok(true);
            }
            Outcome::TryLater(why, pause) => (why, false, pause),
            Outcome::Misdirected(why) => {
                (format!("{why}\n  check the URL, the tenant and the credentials"), true, None)
            }
        };
        let _ = cursor_at(part);
        if self.outage.as_ref().is_none_or(|outage| needs_probe && !outage.needs_probe) {
            self.warn(format!("cannot push to {}, so the stretches wait in the folder: {why}", client.name()));
        }
        self.outage.get_or_insert(Outage { pause: FIRST_PAUSE, needs_probe }).needs_probe = needs_probe;
        self.pause(asked_pause).map(|()| false)
    }

    /// Each pause is longer than the last, and partly left to chance so that a fleet does not come back all at once.
    fn pause(&mut self, asked: Option<Duration>) -> Result<(), Ending> {
        let Some(outage) = &mut self.outage else { return Ok(()) };
        let chance = fastrand::f64();
        let length = outage.pause.mul_f64(0.5 + chance / 2.0).max(asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE));
        outage.pause = LONGEST_PAUSE.min(2 * outage.pause);
        let end = Instant::now() + length;
        loop {
            match self.inbox.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => return Err(Ending),
            }
        }
    }

    fn end_outage(&mut self) {
        if self.outage.take().is_some() {
            self.warn(format!("{} answers again", self.destination.client.name()));
        }
        self.tell_of_old_files();
    }

    fn tell_of_old_files(&mut self) {
        let count = std::mem::take(&mut self.too_old);
        if count > 0 {
            self.warn(format!(
                "{} became too old to push, and will only be in the folder\n  \
                 if the server takes older ones, raise --push-window",
                counted(count, "file")
            ));
        }
    }

    fn warn(&self, message: String) {
        (self.folder.warn)(message);
    }
}
