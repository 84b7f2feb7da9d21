//! The flags of `serve`, and a server from its start to its end.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::http;
use super::server::Server;
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::recording::{Outcome, Recording};
use crate::cli::ui::Console;
use crate::{Error, Result};

/// How long a finished stretch is kept for its turn to be cut, which may wait for names and for other requests.
const SPARE_SECONDS: u64 = 15;

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct ServeArgs {
    /// Where to listen: HOST:PORT, or :PORT for loopback. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:6060", value_parser = address)]
    listen: SocketAddr,
    /// The longest profile that a request may ask for; that much is kept in memory
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=3600))]
    max_seconds: u64,
    #[command(flatten)]
    sampling: SamplingArgs,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found: Vec<_> = match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        Ok(port) => vec![(Ipv4Addr::LOCALHOST, port).into()],
        Err(_) => text.to_socket_addrs().into_iter().flatten().collect(),
    };
    // `localhost` has two addresses, and every client tries the IPv4 one.
    let best = found.into_iter().min_by_key(SocketAddr::is_ipv6);
    best.ok_or_else(|| "give an address of this machine and a port, as in 127.0.0.1:6060, [::1]:6060 or :6060".into())
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// The warning for an address that other machines can reach.
fn exposure(address: SocketAddr) -> Option<String> {
    if is_loopback(address) {
        return None;
    }
    Some(format!(
        "{address} is not loopback, and anyone who can reach it can read the targets' stacks\n  \
         nperf has no passwords or TLS, so keep it behind a firewall or a proxy"
    ))
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound_address = listener.local_addr()?;
    Ok((listener, bound_address))
}

pub(crate) fn run(args: ServeArgs, console: Console) -> Result<ExitCode> {
    let mut builder = args.sampling.builder(console)?;
    builder.options.history = Some(Duration::from_secs(args.max_seconds + SPARE_SECONDS));
    let (listener, address) = listen(args.listen).map_err(|cause| {
        Error::io(format_args!("listen on {}", args.listen), &cause)
            .with_cure("give --listen another port or address; port 0 picks a free one")
    })?;
    if let Some(warning) = exposure(address) {
        console.warn(warning);
    }
    let has_heap = builder.options.heap;
    let mut recording = Recording::start(&args.sampling, builder, console, |_| {})?;
    // Nothing else tells which port was picked, so then this is printed even with --quiet.
    let announcer = Console { quiet: console.quiet && args.listen.port() != 0, ..console };
    announcer.say(format_args!("serving http://{address}{}", http::PROFILE_PATH));
    if has_heap {
        announcer.say(format_args!("serving http://{address}{}", http::HEAP_PATH));
    }

    let rules = http::Rules { max_seconds: args.max_seconds, is_loopback: is_loopback(address), has_heap };
    let served = serve(listener, &mut recording, rules, console);
    recording.end();
    console.warn_of_each(recording.new_warnings());
    Ok(recording.exit_code(Outcome::report(served, console), console))
}

/// Serves until the recording is over, and then answers the requests in flight.
fn serve(listener: TcpListener, recording: &mut Recording, rules: http::Rules, console: Console) -> Result<()> {
    let mut server = Server::new(listener, recording, rules, console)?;
    while !recording.is_over() {
        console.warn_of_each(recording.new_warnings());
        server.turn(recording)?;
    }
    if !recording.was_signalled() {
        console.say("the targets have exited, or the time is up");
    }
    recording.end();
    server.finish(recording)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_beyond_loopback_gets_a_warning() {
        for text in [":6060", "6060", "127.0.0.2:0", "[::1]:80", "[::ffff:127.0.0.1]:80"] {
            assert_eq!(exposure(address(text).unwrap()), None, "{text}");
        }
        for text in ["0.0.0.0:6060", "[::]:6060", "192.0.2.1:6060"] {
            assert!(exposure(address(text).unwrap()).unwrap().contains(text));
        }
        assert!(["", ":", "127.0.0.1", "127.0.0.1:65536"].iter().all(|text| address(text).is_err()));
    }
}
