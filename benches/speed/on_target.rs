//! What being sampled costs the target.

use crate::run::medians;

const ALONE: &str = "";
/// Takes the instruction pointer alone, so its cost is that of the interrupt.
const FLOOR: &str = "perf record -q -N -o floor.data";
const NPERF: &str = "$NPERF record -q -o out.data";

/// Runs a workload under each of some commands, and gives the medians of the numbers that it prints under each.
fn run_under<const N: usize>(rounds: usize, commands: [&str; N], workload: &str) -> [Vec<f64>; N] {
    medians(rounds, commands.map(|command| format!("{command} $WORK {workload}")))
}

pub fn slowdown() {
    for hertz in [997, 10_000] {
        let commands = [ALONE, &format!("{FLOOR} -F {hertz}"), &format!("{NPERF} -F {hertz}")];
        let [alone, floor, nperf] = run_under(5, commands, "fixed 20").map(|numbers| numbers[0]);
        println!("{hertz} Hz: {:.3} of its time alone, {:.3} of its time at the floor", nperf / alone, nperf / floor);
    }
}

pub fn stalls() {
    println!("a pinned thread under 200 KiB of stack, at 997 Hz:   99.9% stall µs   longest µs   starting a thread µs");
    let names = ["alone", "instruction pointer only", "nperf --no-stitch", "nperf"];
    let commands = [ALONE, &format!("{FLOOR} -F 997"), &format!("{NPERF} --no-stitch"), NPERF];
    for (name, figures) in names.iter().zip(run_under(3, commands, "stalls")) {
        println!("  {name:<50}{:>15.1}{:>13.0}{:>23.1}", figures[0], figures[1], figures[2]);
    }
}

pub fn off_cpu() {
    let commands = [ALONE, NPERF, &format!("{NPERF} --off-cpu")];
    let [alone, plain, off_cpu] = run_under(5, commands, "switches").map(|numbers| numbers[0]);
    println!("switches a second: {alone:.0} alone, {plain:.0} under record, {off_cpu:.0} with --off-cpu");
    println!("--off-cpu takes {:.2} of the time under plain record", plain / off_cpu);
}

pub fn wakers() {
    const TRACING: &str = "perf record -q -N -o floor.data -e sched:sched_waking -e sched:sched_switch";
    let rows = [
        ("alone", ALONE.to_owned()),
        ("perf", TRACING.to_owned()),
        ("perf -g", format!("{TRACING} -g")),
        ("nperf", NPERF.to_owned()),
        ("nperf --off-cpu", format!("{NPERF} --off-cpu")),
        ("nperf --wakers", format!("{NPERF} --wakers")),
        ("nperf --per-cpu --off-cpu", format!("{NPERF} --per-cpu --off-cpu")),
        ("nperf --per-cpu --wakers", format!("{NPERF} --per-cpu --wakers")),
    ];
    let rates =
        run_under(5, rows.each_ref().map(|(_, command)| command.as_str()), "switches").map(|numbers| numbers[0]);
    println!("{:<30}{:>20}{:>20}", "", "switches a second", "µs added to each");
    for ((name, _), rate) in rows.iter().zip(rates) {
        println!("  {name:<28}{rate:>20.0}{:>20.1}", 1e6 / rate - 1e6 / rates[0]);
    }
}
