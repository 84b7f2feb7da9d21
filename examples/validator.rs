//! A small block producer that links nperf and catches its own slow block.
//!
//!     cargo run --release --example validator
//!
//! It leaves the profiler on with a minute of history. One block in forty also compacts the state, which nobody
//! planned for; the callback gets the samples of just that block.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use nperf::{Profile, Profiler};

const BLOCKS: u64 = 40;
const TRANSACTIONS_IN_A_BLOCK: u64 = 500;

fn digest(seed: u64, rounds: u32) -> u64 {
    let mut value = seed;
    for round in 0..rounds {
        let mut hasher = DefaultHasher::new();
        (value, round).hash(&mut hasher);
        value = hasher.finish();
    }
    value
}

#[inline(never)]
fn verify_signatures(verified: &SyncSender<u64>) {
    for transaction in 0..BLOCKS * TRANSACTIONS_IN_A_BLOCK / 2 {
        verified.send(digest(transaction, 300)).expect("the producer takes every transaction");
    }
}

#[inline(never)]
fn execute(transactions: &Receiver<u64>, state: &mut BTreeMap<u64, u64>) {
    let _span = nperf::span("execute");
    for transaction in transactions.iter().take(TRANSACTIONS_IN_A_BLOCK as usize) {
        state.insert(transaction % 5000, digest(transaction, 300));
    }
}

#[inline(never)]
fn compact_state(state: &mut BTreeMap<u64, u64>) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(900) {
        *state = state.iter().map(|(&account, &balance)| (account, digest(balance, 10))).collect();
    }
}

fn produce_blocks(transactions: &Receiver<u64>) {
    let mut state = BTreeMap::new();
    for block in 0..BLOCKS {
        let _span = nperf::span("produce_block");
        execute(transactions, &mut state);
        if block == BLOCKS / 2 {
            compact_state(&mut state);
        }
    }
}

fn explain_slow_block(profile: Profile) {
    let mut times = BTreeMap::<_, u64>::new();
    for stack in profile.stacks() {
        let callees = stack.frames().take_while(|frame| !frame.function().ends_with("produce_blocks"));
        let outermost_callee = callees.last().map_or("elsewhere", |frame| frame.function());
        *times.entry(outermost_callee).or_default() += stack.weight();
    }
    println!("a block took {:.0?}:", profile.duration().unwrap_or_default());
    for (function, nanoseconds) in times {
        println!("  {:>6.0?} in {function}", Duration::from_nanos(nanoseconds));
    }
    let began = profile.started_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let name = format!("slow-block-{}.folded", began.unwrap_or_default().as_nanos());
    match profile.save(&name) {
        Ok(()) => println!("its stacks are in {name}"),
        Err(error) => eprintln!("{error}"),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let profiler = Profiler::builder()
        .off_cpu(true)
        .history(Duration::from_secs(60))
        .on_slow_span("produce_block", Duration::from_millis(700), explain_slow_block)
        .start()?;

    let (verified, transactions) = sync_channel(1000);
    thread::scope(|scope| -> std::io::Result<()> {
        let verified = &verified;
        for number in 0..2 {
            thread::Builder::new()
                .name(format!("verify:{number}"))
                .spawn_scoped(scope, || verify_signatures(verified))?;
        }
        thread::Builder::new().name("producer".into()).spawn_scoped(scope, move || produce_blocks(&transactions))?;
        Ok(())
    })?;

    let profile = profiler.stop()?;
    println!("{BLOCKS} blocks produced; {} samples, {} lost", profile.sample_count(), profile.lost_samples());
    Ok(())
}
