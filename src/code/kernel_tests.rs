//! Names in a made-up kernel that loads and unloads code while it is recorded.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{KernelNames, Locations, Namer};
use crate::base::KernelAddress;
use crate::profile::tables::LocationId;
use crate::profile::{Meta, ProfileBuilder, Quality};

const IMAGE: &str = "1000 T schedule\n1100 T idle\n1200 T _etext\n";
const DISK: &str = "10000 t disk_read\t[disk]\n10100 t disk_write\t[disk]\n";
const DISK_IS_LOADED: &str = "disk 4096 0 - Live 0x10000\n";

struct Rig {
    proc: tempfile::TempDir,
    locations: Locations,
    builder: ProfileBuilder,
}

impl Rig {
    /// One that has read the list once, unless it had a cache to go by.
    fn new(symbols: &str, modules: &str, cache: Option<&Path>) -> Self {
        let proc = tempfile::tempdir().unwrap();
        let names = KernelNames::MadeUp { proc: proc.path().into(), cache: cache.map(Into::into) };
        let locations = Locations::new(Namer::start(names).unwrap());
        let mut rig = Self { proc, locations, builder: ProfileBuilder::new(Meta::default(), Quality::default()) };
        rig.load(symbols, modules);
        let location = rig.sample(0x1010);
        assert_eq!(rig.name(location), "schedule");
        rig
    }

    fn load(&self, symbols: &str, modules: &str) {
        fs::write(self.proc.path().join("kallsyms"), format!("{IMAGE}{symbols}")).unwrap();
        fs::write(self.proc.path().join("modules"), modules).unwrap();
    }

    /// Waits for as much as a snapshot would.
    fn sample(&mut self, address: u64) -> LocationId {
        let location = self.locations.in_kernel(KernelAddress(address), &mut self.builder);
        let ticket = self.locations.namer.send();
        self.collect_until(|rig| rig.locations.namer.has_answered(ticket));
        location
    }

    fn collect_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !is_done(self) {
            assert!(Instant::now() < deadline, "no name came");
            std::thread::sleep(Duration::from_millis(1));
            self.locations.collect_names(&mut self.builder, None);
        }
    }

    fn name(&self, location: LocationId) -> String {
        let tables = &self.builder.profile.tables;
        let frame = tables.locations[location].frames.first();
        frame.map(|frame| tables.functions[frame.function].to_string()).unwrap_or_default()
    }

    fn final_names<const N: usize>(&mut self, addresses: [u64; N]) -> [String; N] {
        let locations = addresses.map(|address| self.sample(address));
        self.locations.wait_for_names(&mut self.builder, None);
        locations.map(|location| self.name(location))
    }
}

#[test]
fn new_code_gets_its_own_name_and_not_that_of_the_symbol_before_it() {
    let programs = "20000 t bpf_prog_a\t[bpf]\n20400 t bpf_prog_c\t[bpf]\n";
    let mut rig = Rig::new(&format!("{DISK}{programs}"), DISK_IS_LOADED, None);
    rig.load(
        &format!("{DISK}11000 t net_send\t[net]\n{programs}20200 t bpf_prog_b\t[bpf]\n90000 t bpf_prog_d\t[bpf]\n"),
        &format!("{DISK_IS_LOADED}net 4096 0 - Live 0x11000 (OE)\n"),
    );
    let names = rig.final_names([0x10110, 0x11010, 0x12010, 0x20010, 0x20210, 0x90010]);
    assert_eq!(names, ["disk_write", "net_send", "", "bpf_prog_a", "bpf_prog_b", "bpf_prog_d"]);
}

#[test]
fn a_module_in_the_place_of_another_gets_its_own_names() {
    let mut rig = Rig::new(DISK, DISK_IS_LOADED, None);
    rig.load("10000 t net_send\t[net]\n", "net 4096 0 - Live 0x10000\n");
    assert_eq!(rig.final_names([0x10010, 0x10110]), ["net_send", "net_send"]);
}

#[test]
fn a_program_that_was_unloaded_after_its_sample_keeps_its_name() {
    let mut rig = Rig::new("20000 t bpf_prog_a\t[bpf]\n20200 t bpf_prog_b\t[bpf]\n", "", None);
    rig.load("20000 t bpf_prog_a\t[bpf]\n", "");
    assert_eq!(rig.final_names([0x20010, 0x20210]), ["bpf_prog_a", "bpf_prog_b"]);
}

#[test]
fn code_that_has_not_changed_needs_no_second_reading() {
    let mut rig = Rig::new(DISK, DISK_IS_LOADED, None);
    fs::remove_file(rig.proc.path().join("kallsyms")).unwrap();
    assert_eq!(rig.final_names([0x1110, 0x10010]), ["idle", "disk_read"]);
    assert_eq!(rig.builder.profile.quality.all_texts().count(), 0);
}

#[test]
fn unknown_addresses_share_a_reading_that_comes_after_a_pause() {
    let began = Instant::now();
    let mut rig = Rig::new("", "", None);
    rig.load("20000 t bpf_prog_a\t[bpf]\n", "");
    let locations = [0x20010, 0x20020, 0x20030].map(|address| rig.sample(address));
    rig.collect_until(|rig| rig.name(locations[0]) == "bpf_prog_a");
    assert!(began.elapsed() >= Duration::from_secs(1));
    rig.collect_until(|rig| rig.name(locations[2]) == "bpf_prog_a");
}

#[test]
fn an_earlier_runs_cache_names_only_the_kernel_itself() {
    let parent = tempfile::tempdir().unwrap();
    let cache = parent.path().join("nperf");
    drop(Rig::new(DISK, DISK_IS_LOADED, Some(&cache)));
    let mut rig = Rig::new("", "", Some(&cache));
    // This list lacks the kernel's own symbols, so those can only come from the cache.
    fs::write(rig.proc.path().join("kallsyms"), "1300 t bpf_prog_a\t[bpf]\n10000 t net_send\t[net]\n").unwrap();
    assert_eq!(rig.final_names([0x1110, 0x1310, 0x10010]), ["idle", "bpf_prog_a", "net_send"]);
}
