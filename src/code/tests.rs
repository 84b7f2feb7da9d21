//! From a mapping to a name, with this test's own program as the mapped file.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use nperf_sampler::{FileIdentity, Mmap, procfs};

use super::{KernelNames, Locations, Namer, Objects, Owner, ProcessCode};
use crate::base::{Pid, ProcessAddress, Task};
use crate::machine::Script;
use crate::profile::tables::{Location, LocationId};
use crate::profile::{Meta, Profile, ProfileBuilder, Quality};

#[inline(never)]
fn landmark() -> u64 {
    std::hint::black_box(7)
}

struct Rig {
    objects: Objects,
    locations: Locations,
    builder: ProfileBuilder,
}

impl Rig {
    fn new() -> Self {
        Self {
            objects: Objects::new(Script::default().machine(), Default::default()),
            locations: Locations::new(Namer::start(KernelNames::Later).unwrap()),
            builder: ProfileBuilder::new(Meta::default(), Quality::default()),
        }
    }

    /// The location of an address in a process that has only that mapping.
    fn locate(&mut self, map: Mmap<'_>, offset: u64) -> LocationId {
        let mut code = ProcessCode::default();
        code.map(&map, Owner { task: Task::main(Pid(10)), status: None }, None, &mut self.objects);
        self.locations.in_file(ProcessAddress(map.start.0 + offset), &code.space, &mut self.builder).unwrap()
    }

    fn finish(mut self) -> Profile {
        self.locations.wait_for_names(&mut self.builder, None);
        self.builder.finish()
    }
}

/// Hands over the mapping that holds [`landmark`], and that function's offset in it.
fn with_own_code(test: impl FnOnce(Mmap<'_>, u64)) {
    let address = ProcessAddress(landmark as *const () as u64);
    let maps = fs::read("/proc/self/maps").unwrap();
    let map = procfs::parse_maps(&maps).find(|map| (map.start..map.end()).contains(&address)).unwrap();
    test(map, address.0 - map.start.0);
}

fn function_at(profile: &Profile, location: LocationId) -> &str {
    &profile.tables.functions[profile.tables.locations[location].frames[0].function]
}

#[test]
fn one_place_in_a_file_is_one_named_location_wherever_it_is_mapped() {
    with_own_code(|map, offset| {
        let mut rig = Rig::new();
        let here = rig.locate(map, offset);
        let elsewhere = rig.locate(Mmap { start: ProcessAddress(0x1000_0000), ..map }, offset);
        assert_eq!(here, elsewhere);
        assert_eq!(function_at(&rig.finish(), here), "nperf::code::tests::landmark");
    });
}

#[test]
fn another_file_at_the_mapped_path_gives_no_names() {
    with_own_code(|map, offset| {
        for identity in [FileIdentity::BuildId(b"another build"), FileIdentity::Inode(1)] {
            let mut rig = Rig::new();
            let location = rig.locate(Mmap { identity, ..map }, offset);
            let profile = rig.finish();
            let Location { named, address, .. } = profile.tables.locations[location];
            assert_eq!((named, address.0), (false, map.offset + offset));
            assert!(profile.quality.all_texts().any(|warning| warning.contains("deleted or replaced")), "{profile:?}");
        }
    });
}

#[test]
fn a_file_that_is_no_elf_holds_generated_code() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let map = Mmap {
        start: ProcessAddress(0x1000),
        len: 0x1000,
        offset: 0,
        identity: FileIdentity::Inode(std::os::unix::fs::MetadataExt::ino(&file.as_file().metadata().unwrap())),
        generation: 0,
        path: file.path().as_os_str().as_bytes(),
    };
    let mut code = ProcessCode::default();
    code.map(&map, Owner { task: Task::main(Pid(10)), status: None }, None, &mut Rig::new().objects);
    assert!(code.space.find(map.start).unwrap().is_generated());
}
