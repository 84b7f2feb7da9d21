//! Sorts the ways in which a download fails, by what is worth doing next.

use std::io;

use ureq::Timeout;
use ureq::http::StatusCode;

pub(super) struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy)]
pub(super) enum FailureKind {
    /// This transfer broke, and the next may work.
    Broken,
    /// The server takes no connections, or has stalled. It may be restarting.
    Down,
    /// The server cannot be found or trusted, or has let a whole timeout pass without a word.
    Unusable,
    /// This file cannot be had, though others may.
    Refused,
}

impl FailureKind {
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Self::Broken | Self::Down)
    }

    pub fn affects_all_files(self) -> bool {
        matches!(self, Self::Down | Self::Unusable)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Failure {
        Failure { kind, message: message.to_string() }
    }

    pub fn refused(message: impl ToString) -> Failure {
        Failure::new(FailureKind::Refused, message)
    }

    pub fn of_status(status: StatusCode) -> Failure {
        let message = format!("it answered {status}");
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Failure::refused(format!("{message}; give it your credentials through DEBUGINFOD_HEADERS_FILE"))
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Failure::new(FailureKind::Broken, message),
            _ if status.is_server_error() => Failure::new(FailureKind::Broken, message),
            _ => Failure::refused(message),
        }
    }

    /// For an error that came before any answer.
    pub fn of_request(error: ureq::Error) -> Failure {
        if let Some(cause @ rustls::Error::InvalidCertificate(_)) = tls_error(&error) {
            let cure = "add its authority to the system's certificates, or name that one's file in SSL_CERT_FILE";
            return Failure::new(FailureKind::Unusable, format!("{cause}; {cure}"));
        }
        let kind = match &error {
            // Their texts may quote the URL, with its password.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => return Failure::bad_url(),
            ureq::Error::Io(cause) if is_hang_up(cause) => FailureKind::Broken,
            ureq::Error::Protocol(_) => FailureKind::Broken,
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => FailureKind::Down,
            ureq::Error::ConnectionFailed => FailureKind::Down,
            _ => FailureKind::Unusable,
        };
        Failure::new(kind, error)
    }

    /// For an error in the middle of a file.
    pub fn of_transfer(error: io::Error) -> Failure {
        match ureq::Error::from(error) {
            ureq::Error::Timeout(Timeout::Global) => {
                Failure::refused("the download took too long; raise DEBUGINFOD_MAXTIME, or set it to 0")
            }
            error @ ureq::Error::Timeout(_) => Failure::new(FailureKind::Down, error),
            error => Failure::new(FailureKind::Broken, error),
        }
    }

    pub fn bad_url() -> Failure {
        Failure::new(FailureKind::Unusable, "it is no http://, https:// or file:/// URL; correct DEBUGINFOD_URLS")
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(cause) => Some(cause),
        ureq::Error::Io(cause) => cause.get_ref()?.downcast_ref(),
        _ => None,
    }
}
