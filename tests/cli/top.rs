//! `nperf top`: plain tables in a pipe, and the live screen in tmux.

use crate::harness::{Lab, assert_near, wait_until};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab
}

#[test]
fn a_pipe_gets_plain_tables_with_the_true_shares_and_the_commands_status() {
    let lab = lab();
    let outcome = lab.run("nperf top --interval 200ms --window 60s -o out.folded sh -c './shares 1500; exit 3'");
    assert_eq!(outcome.code, Some(3));
    let rows: Vec<_> = outcome.out.lines().filter(|line| line.ends_with(" major_part")).collect();
    assert!(rows.len() >= 2 && !outcome.out.contains('\x1b'), "{}", outcome.out);
    let total = rows[rows.len() - 1].split_whitespace().nth(1).unwrap();
    assert_near(total.trim_end_matches('%').parse().unwrap(), 70.0, 6.0);
    assert!(outcome.out.starts_with("last "), "the command's own output belongs on stderr");
    assert!(outcome.err.contains("has exited") && outcome.err.contains("saved the last"), "{}", outcome.err);
    assert_near(lab.folded("out.folded").share(&["major_part"]), 70.0, 6.0);
}

#[test]
fn it_ends_quietly_when_the_pipe_closes() {
    let lab = lab();
    let target = lab.start("./shares 1000000").with_threads(1);
    let outcome = lab.run(&format!("sh -c '(./nperf top -p {}; echo left with $? >&2) | head -1'", target.pid()));
    assert!(outcome.out.contains("0 lost"), "{outcome:?}");
    assert!(outcome.err.ends_with("left with 0\n") && !outcome.err.contains("error"), "{outcome:?}");
}

#[test]
fn bad_flags_are_refused_before_the_command_runs() {
    let lab = Lab::offline();
    for (flags, culprit) in
        [("--window 0", "100ms"), ("-o -", "stdout"), ("-o a.png", ".folded"), ("-o no/a.svg", "folder")]
    {
        let outcome = lab.run(&format!("nperf top {flags} touch ran"));
        assert!(outcome.code != Some(0) && outcome.err.contains(culprit), "{outcome:?}");
    }
    assert!(!lab.path("ran").exists());
}

/// A shell with job control, on a screen of 80 by 24.
struct Tmux<'a>(&'a Lab);

impl<'a> Tmux<'a> {
    fn start(lab: &'a Lab) -> Self {
        lab.out("tmux -S socket -f /dev/null new-session -d -x 80 -y 24 sh -i");
        Self(lab)
    }

    fn send(&self, keys: &str) {
        self.0.out(&format!("tmux -S socket send-keys {keys}"));
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        wait_until(text, || self.0.out("tmux -S socket capture-pane -p").contains(text));
    }

    /// Waits for the shell's screen, and checks that the cursor and the modes are back.
    #[track_caller]
    fn expect_shell(&self) {
        let state = || self.0.out("tmux -S socket display -p '#{alternate_on}#{cursor_flag} #{pane_tty}'");
        wait_until("the screen is given back", || state().starts_with("01"));
        let modes = || self.0.out(&format!("stty -a -F {}", &state()[3..]));
        wait_until("the modes are back", || [" icanon", " echo "].iter().all(|mode| modes().contains(mode)));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.run("tmux -S socket kill-server");
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_terminal_is_given_back_on_every_way_out() {
    let lab = lab();
    let target = lab.start("./shares 1000000").with_threads(1);
    let tmux = Tmux::start(&lab);
    for way_out in ["q", "C-c", "C-\\", "C-z"] {
        tmux.send(&format!("'ulimit -c 0; ./nperf top -p {}' Enter", target.pid()));
        tmux.expect("major_part");
        tmux.send(way_out);
        tmux.expect_shell();
    }
    tmux.send("fg Enter");
    tmux.expect("major_part");
    tmux.send("?");
    tmux.expect("pause the screen");
}

#[test]
#[ignore = "needs tmux"]
fn the_numbers_outlast_a_command_whose_output_stays_off_the_screen() {
    let lab = lab();
    lab.write("job", r"printf '\033[2Jchatter\n'; cat; ./shares 300; exit 3");
    let tmux = Tmux::start(&lab);
    tmux.send("'./nperf top -o out.folded sh job; echo left with $?' Enter");
    tmux.expect("the target has exited");
    tmux.expect("major_part");
    tmux.send("w");
    tmux.expect("saved the last");
    assert!(lab.read("out.folded").contains("major_part"));
    tmux.send("q");
    tmux.expect("?[2Jchatter");
    tmux.expect("left with 3");
}

#[test]
#[ignore = "needs tmux"]
fn the_keys_work_during_a_delay() {
    let lab = Lab::new();
    let tmux = Tmux::start(&lab);
    tmux.send("'./nperf top -D 500s sleep 600; echo left with $?' Enter");
    tmux.expect("waiting for the first samples");
    tmux.send("q");
    tmux.expect("left with 0");
}
