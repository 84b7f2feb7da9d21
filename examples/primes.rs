//! An ordinary program to try nperf on. It counts primes in two ways, on two threads, for a second or two.
//!
//!     cargo run --release -- record -- cargo run --release --example primes

use std::thread;

fn is_prime(number: u32) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

#[inline(never)]
fn by_trial_division(limit: u32) -> usize {
    (0..limit).filter(|&number| is_prime(number)).count()
}

#[inline(never)]
fn by_sieve(limit: usize) -> usize {
    let mut is_composite = vec![false; limit];
    for factor in 2..=limit.isqrt() {
        if !is_composite[factor] {
            for multiple in (factor * factor..limit).step_by(factor) {
                is_composite[multiple] = true;
            }
        }
    }
    is_composite.iter().skip(2).filter(|&&composite| !composite).count()
}

fn main() -> std::io::Result<()> {
    let sieve = thread::Builder::new().name("sieve".into()).spawn(|| by_sieve(100_000_000))?;
    println!("{} primes below 6 million, by trial division", by_trial_division(6_000_000));
    println!("{} primes below 100 million, by a sieve", sieve.join().expect("the sieve does not panic"));
    Ok(())
}
