//! `nperf index`, run on folders of small profiles.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    /// Holds a profile under each of those paths.
    fn with(profiles: &[&str]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for path in profiles {
            folder.write(path, "main;Vec<T>::push 3\nmain;print 1\n");
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The exit status and the messages.
    fn index(&self, words: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nperf"));
        let run = command.arg("index").args(words).current_dir(&self.0).output().unwrap();
        (run.status.code().unwrap(), String::from_utf8(run.stderr).unwrap())
    }

    fn links(&self, index: &str) -> Vec<String> {
        let mut links = Vec::new();
        for after_href in self.read(index).split("<a href=\"").skip(1) {
            let (link, _) = after_href.split_once('"').unwrap();
            links.push(link.to_owned());
        }
        links
    }
}

#[test]
fn odd_names_are_linked_and_escaped() {
    let folder = Folder::with(&["a b&c.data", "localhost:10000-worker.data", "v1.2.data", "x#y?z%.data"]);
    assert_eq!(folder.index(&["."]).0, 0);
    let links = ["a%20b%26c.html", "localhost%3A10000-worker.html", "v1.2.html", "x%23y%3Fz%25.html"];
    assert_eq!(folder.links("index.html"), links);
    assert!(folder.read("index.html").contains("Vec&lt;T&gt;::push</code><small>75.0%"));
    assert!(folder.read("a b&c.html").contains("<title>a b&amp;c</title>"));
}

#[test]
fn folders_are_searched_once_and_mirrored_in_the_site() {
    let folder = Folder::with(&["in/top.data", "in/a/b/deep.data", "in/a/other.folded", "far/linked.data"]);
    for (target, link) in [("..", "in/a/loop"), ("a", "in/latest"), ("../far", "in/far")] {
        symlink(target, folder.path(link)).unwrap();
    }
    assert_eq!(folder.index(&["in", "-o", "out/site"]).0, 0);
    assert_eq!(folder.links("out/site/index.html"), ["a/b/deep.html", "far/linked.html", "top.html"]);
    assert!(folder.path("out/site/a/b/deep.html").exists() && !folder.path("in/top.html").exists());
}

#[test]
fn its_own_pages_are_replaced_and_no_others() {
    let folder = Folder::with(&["a.data", "a-2.data", "index.data"]);
    folder.write("a.html", "mine");
    for _ in 0..2 {
        let (status, messages) = folder.index(&["."]);
        assert!(status == 0 && messages.contains("kept ./a.html"), "{messages}");
        assert_eq!(folder.links("index.html"), ["a-3.html", "a-2.html", "index-2.html"]);
    }
    assert_eq!(folder.read("a.html"), "mine");

    folder.write("index.html", "my home page");
    let (status, messages) = folder.index(&["."]);
    assert!(status == 1 && messages.contains("-o SITE"), "{messages}");
    assert_eq!(folder.read("index.html"), "my home page");
}

#[test]
fn a_bad_profile_is_named_and_the_rest_are_done() {
    let folder = Folder::with(&["good.data"]);
    folder.write("bad.data", "\0 no profile");
    let (status, messages) = folder.index(&["."]);
    assert!(status == 1 && messages.contains("bad.data"), "{messages}");
    assert_eq!(folder.links("index.html"), ["good.html"]);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4);
}

#[test]
fn a_folder_that_is_missing_or_has_no_profile_is_an_error() {
    let folder = Folder::with(&[]);
    for (name, why) in [("absent", "No such file"), (".", "no file named NAME.data")] {
        let (status, messages) = folder.index(&[name]);
        assert!(status == 1 && messages.contains(why), "{messages}");
    }
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 0);
}
