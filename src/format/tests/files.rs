//! How files are named and put in place.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use super::made_up::{server, text};
use crate::base::ErrorKind;
use crate::format::file::{Destination, Earlier};
use crate::format::{FORMATS, Format};
use crate::profile::Profile;

#[test]
fn the_ending_picks_the_format() {
    for (format, name, endings) in FORMATS {
        assert_eq!(format.name(), name);
        for ending in endings {
            assert_eq!(Format::of_path(format!("a.b{}", ending.to_uppercase()).as_ref()).unwrap(), format);
        }
    }
    assert_eq!(Format::of_path("run.1".as_ref()).unwrap(), Format::Native);
    for name in ["a.json", "a.txt", "a.PNG", "a.folded.gz"] {
        let error = Format::of_path(name.as_ref()).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(".speedscope.json"));
    }
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.svg");
    fs::write(&path, "earlier").unwrap();
    let file = Destination::of(&path).unwrap();
    file.check(Earlier::Discard).unwrap();
    let written = file.replace(Earlier::Discard, |out| {
        out.write_all(&[0; 100_000])?;
        Err(std::io::Error::other("full"))
    });
    written.unwrap_err();
    assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_earlier_native_file_is_kept_and_its_permissions_carry_over() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.data");
    fs::write(&path, "a source file").unwrap();
    assert!(server().save(&path).unwrap_err().to_string().contains("other than a recording"));
    fs::write(&path, "PERFILE2 earlier").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    server().save(&path).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("a.data.old")).unwrap(), "PERFILE2 earlier");
    assert_eq!(Profile::open(&path).unwrap().totals, server().totals);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn links_and_pipes_are_written_through() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link.folded");
    let pipe = folder.path().join("pipe.folded");
    symlink("target", &link).unwrap();
    server().save(&link).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(folder.path().join("target")).unwrap(), text(&server(), Format::Folded));

    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::thread::scope(|scope| {
        scope.spawn(|| server().save(&pipe).unwrap());
        assert_eq!(fs::read_to_string(&pipe).unwrap(), text(&server(), Format::Folded));
    });
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
}

#[test]
#[cfg(not(feature = "svg"))]
fn a_format_that_is_turned_off_names_its_feature() {
    let error = server().write(Format::Svg, Vec::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("feature `svg`"));
}
