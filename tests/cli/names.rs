//! Names, from each language and linker, and from wherever debug info is kept.

use crate::harness::{Folded, Lab, assert_at_least, assert_near, fixture};

const INLINED: [&str; 4] = ["main", "round_trip", "wrapper", "major_part"];

#[track_caller]
fn assert_named(stacks: &Folded) {
    assert_near(stacks.share(&INLINED), 70.0, 8.0);
}

fn assert_named_when_built_with(flags: &[&str]) {
    let lab = Lab::new();
    for flags in flags {
        println!("{flags}");
        lab.build("shares.c", flags);
        assert_named(&lab.record("./shares 250"));
    }
}

/// Builds `shares`, and moves its debug info to `debug/kept`.
fn stripped() -> Lab {
    let lab = Lab::new();
    lab.build("shares.c", "-Wl,--build-id");
    std::fs::create_dir(lab.path("debug")).unwrap();
    lab.out("objcopy --only-keep-debug shares debug/kept");
    lab.out("strip shares");
    lab
}

#[test]
fn cpp_has_plain_names_and_inlined_frames() {
    let lab = Lab::new();
    lab.build("ledger.cpp", "");
    let path = ["main", "bank::Ledger<long>::settle", "bank::audit", "bank::(anonymous namespace)::add_up"];
    assert_at_least(lab.record("./ledger").share(&path), 90.0);
}

/// Checks `overloads.cpp`, which has been built, and returns its stacks under plain names.
fn assert_overloads_are_apart_on_request(lab: &Lab) -> Folded {
    let plain = lab.record("./overloads");
    for (function, truth) in [("encode", 40.0), ("store", 30.0), ("checksum<int>", 10.0)] {
        assert_near(plain.share(&["main", function]), truth, 5.0);
    }
    let apart = Folded::parse(&lab.out("nperf report -i out.data --signatures --format folded"));
    for (function, truth) in [
        ("encode(int)", 30.0),
        ("encode(double)", 10.0),
        ("store(Block const&, unsigned long)", 20.0),
        ("store(char const*)", 10.0),
        ("checksum<int>(int)", 10.0),
    ] {
        assert_near(apart.share(&["main", function]), truth, 5.0);
    }
    plain
}

#[test]
fn overloads_are_apart_on_request_and_inlined_lambdas_always() {
    let lab = Lab::new();
    lab.build("overloads.cpp", "-std=c++20");
    let stacks = assert_overloads_are_apart_on_request(&lab);
    assert_near(stacks.mentioning("schedule::{lambda at 17:").percent_of(&stacks), 15.0, 4.0);
    assert_near(stacks.mentioning("schedule::{lambda at 18:").percent_of(&stacks), 5.0, 3.0);

    for reader in [
        "script --signatures -i out.data",
        "diff --signatures --format svg out.data out.data",
        "report --signatures -i out.data -i out.data --focus encode.double",
        "record --signatures --format folded ./overloads",
        "top --signatures ./overloads",
    ] {
        assert!(lab.out(&format!("nperf {reader}")).contains("encode(double)"), "{reader}");
    }
}

#[test]
#[ignore = "needs clang 19"]
fn clangs_constrained_templates_and_overloads_are_named() {
    let lab = Lab::new();
    lab.out(&format!("clang++-19 -std=c++20 -O2 -g '{}' -o overloads", fixture("overloads.cpp").display()));
    assert_overloads_are_apart_on_request(&lab);
}

#[test]
fn a_profile_without_signatures_says_so() {
    let report = format!("nperf report --format folded -i '{}'", fixture("version-1.data").display());
    let lab = Lab::offline();
    let asked = lab.run(&format!("{report} --signatures")).succeeded();
    assert!(asked.err.contains("has no signatures"), "{}", asked.err);
    assert_eq!(asked.out, lab.out(&report));
}

/// Checks a build of `far_code.c`, when it is launched and when it is attached to.
#[track_caller]
fn assert_far_code_is_named(lab: &Lab, program: &str, case: &str) {
    let launched = lab.record(&format!("{program} 300 {case}"));
    let target = lab.start(&format!("{program} 60000 {case}")).with_threads(1);
    for stacks in [launched, lab.record(&format!("-d 0.4 -p {}", target.pid()))] {
        for caller in ["near_caller", "far_caller"] {
            assert_near(stacks.share(&["main", caller, "work"]), 50.0, 10.0);
        }
    }
}

#[test]
#[ignore = "needs lld and mold"]
fn a_second_executable_segment_is_named_also_when_it_was_moved() {
    let lab = Lab::new();
    for flags in
        ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=lld -no-pie", "-fuse-ld=lld -Wl,--no-rosegment", "-fuse-ld=mold"]
    {
        println!("{flags}");
        lab.build("far_code.c", &format!("{flags} -Wl,--section-start=far_text=0x800000"));
        assert_far_code_is_named(&lab, "./far_code", "");
        if flags == "-fuse-ld=lld" {
            assert_far_code_is_named(&lab, "./far_code", "move");
        }
    }
}

#[test]
#[ignore = "needs BOLT 19"]
#[cfg(target_arch = "x86_64")]
fn a_program_that_bolt_has_rewritten_for_huge_pages_is_named() {
    let lab = Lab::new();
    lab.build("far_code.c", "-no-pie -Wl,--emit-relocs");
    lab.write("counts", "no_lbr\n1 work 0 100\n1 far_caller 0 100\n");
    lab.out("/usr/lib/llvm-19/bin/llvm-bolt far_code -o bolted --data counts --hugify --reorder-functions=exec-count");
    assert_far_code_is_named(&lab, "./bolted", "");
}

#[test]
fn rust_has_plain_names_inlined_frames_and_lines_in_both_manglings() {
    let lab = Lab::new();
    for flags in ["", "-C symbol-mangling-version=v0"] {
        lab.build("chain.rs", flags);
        let path = ["chain::main", "<chain::Block as chain::Execute>::execute", "chain::apply", "chain::mix"];
        assert_at_least(lab.record("./chain").share(&path), 90.0);
        let lines = lab.out("nperf report -i out.data --lines chain::apply");
        assert!(lines.contains("chain.rs") && lines.contains("21"), "{lines}");
    }
}

#[test]
fn every_kind_of_link_and_debug_info_gives_the_same_names() {
    let kinds = ["-no-pie", "-static", "-static-pie", "-Wl,--build-id=none", "-Wl,-z,noseparate-code"];
    assert_named_when_built_with(&kinds);
    assert_named_when_built_with(&["-gz=zlib", "-gsplit-dwarf", "-gdwarf-4"]);
}

#[test]
#[ignore = "needs gold, lld and mold"]
fn every_other_linker_gives_the_same_names() {
    let linkers = ["-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold"];
    assert_named_when_built_with(&linkers);
    assert_named_when_built_with(&["-fuse-ld=lld -static", "-fuse-ld=mold -no-pie"]);
}

#[test]
#[ignore = "needs musl-gcc"]
fn musl_gives_the_same_names() {
    let lab = Lab::new();
    for flags in ["-static", "-static -fno-asynchronous-unwind-tables", ""] {
        lab.out(&format!("musl-gcc -O2 -g {flags} -o shares '{}'", fixture("shares.c").display()));
        assert_named(&lab.record("./shares 250"));
    }
    // musl has no unwind entries, and the functions at the base of its stacks never return.
    lab.out(&format!("musl-gcc -O2 -static -s -o workers '{}'", fixture("workers.c").display()));
    let stacks = lab.record("-d 0.5 ./workers").sampled();
    assert_at_least(stacks.whole().percent_of(&stacks), 95.0);
}

#[test]
fn a_stripped_function_is_one_frame_until_its_debug_file_is_given() {
    let lab = stripped();
    let stacks = lab.record("./shares 400");
    let (frames, weight) = stacks.whole().0.into_iter().max_by_key(|row| row.1).unwrap();
    assert!(frames.last().unwrap().starts_with("shares+0x"), "{frames:?}");
    assert_near(100.0 * weight as f64 / stacks.sampled().weight() as f64, 70.0, 10.0);

    lab.out("nperf report -i out.data --debug-dir debug -o later.folded");
    assert_named(&lab.folded("later.folded"));
    assert_named(&lab.record("--debug-dir debug ./shares 250"));
}

#[test]
fn a_debug_link_is_followed_but_not_to_another_build_or_a_fifo() {
    let lab = stripped();
    lab.out("objcopy --add-gnu-debuglink=debug/kept shares");
    std::fs::rename(lab.path("debug"), lab.path(".debug")).unwrap();
    assert_named(&lab.record("./shares 250"));

    lab.build("shares.c", "-Wl,--build-id -O1 -o .debug/kept");
    lab.out("mkfifo kept");
    let said = lab.run("nperf record -q -o out.folded ./shares 200").succeeded().err;
    assert!(said.contains("not from the build"), "{said}");
    let stacks = lab.folded("out.folded");
    assert_at_least(stacks.mentioning("shares+0x").percent_of(&stacks.sampled()), 90.0);
    assert_eq!(stacks.mentioning("_part").weight(), 0);
}

#[test]
fn damage_to_what_the_loader_ignores_costs_only_names() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let sound = std::fs::read(lab.path("shares")).unwrap();
    // What follows the compiler's note is not loaded: debug info, symbols and section headers.
    let unloaded = sound.windows(5).position(|bytes| bytes == b"GCC: ").unwrap();
    let mut dice = fastrand::Rng::with_seed(11);
    for round in 0..6 {
        let mut bytes = sound.clone();
        for _ in 0..20 << round {
            bytes[dice.usize(unloaded..sound.len())] = dice.u8(..);
        }
        let is_cut = round == 0;
        if is_cut {
            bytes.truncate(unloaded);
        }
        lab.write("shares", bytes);
        let said = lab.run("nperf record -q -o out.folded ./shares 150").succeeded().err;
        let stacks = lab.folded("out.folded").sampled();
        assert_at_least(stacks.whole().percent_of(&stacks), 95.0);
        // Damage may go unnoticed, but a cut may not.
        let warnings = said.matches("shares").count();
        assert!(warnings == 1 || (warnings == 0 && !is_cut), "{said}");
    }
}

#[cfg(feature = "debuginfod")]
mod debuginfod {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::{INLINED, assert_named, stripped};
    use crate::harness::{Lab, Outcome, Running, assert_near, sleep_ms, wait_until};

    fn response(status: u32, body: &[u8]) -> Vec<u8> {
        let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        [head.as_bytes(), body].concat()
    }

    fn build_id(lab: &Lab) -> String {
        let notes = lab.out("readelf -n shares");
        notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap().to_owned()
    }

    /// Serves `debug/kept` under its build id, after a pause. Returns the URL.
    fn serve(lab: &Lab, pause_ms: u64) -> String {
        let id = build_id(lab);
        let file = std::fs::read(lab.path("debug/kept")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: String = lines.take_while(|line| !line.is_empty()).collect();
                let answer = if request.contains(&id) {
                    sleep_ms(pause_ms);
                    response(200, &file)
                } else {
                    response(404, &[])
                };
                let _ = stream.write_all(&answer);
            }
        });
        url
    }

    fn run(lab: &Lab, url: &str, line: &str) -> Outcome {
        let mut command = lab.command(line);
        command.env("DEBUGINFOD_URLS", url).env("DEBUGINFOD_CACHE_PATH", lab.path("cache"));
        command.env("XDG_CACHE_HOME", lab.path("user-cache"));
        Running::start(&mut command).finish().succeeded()
    }

    #[test]
    fn a_slow_download_names_the_frames_and_costs_no_sample() {
        let lab = stripped();
        let said = run(&lab, &serve(&lab, 2500), "nperf record -o out.folded -o out.data ./shares 1500").err;
        assert!(said.contains("downloading debug info"), "{said}");
        assert_named(&lab.folded("out.folded"));
        assert_near(lab.folded("out.folded").sampled().seconds(), 1.5, 0.15);
        assert_eq!(lab.summary("out.data")["lost_samples"], 0);
    }

    #[test]
    fn a_stored_profile_is_named_from_a_server() {
        let lab = stripped();
        let unnamed = lab.record("./shares 300");
        assert!(unnamed.sampled().weight() > 0 && unnamed.share(&INLINED) == 0.0, "{unnamed:?}");
        assert_eq!(run(&lab, &serve(&lab, 0), "nperf report -q -i out.data -o later.folded").err, "");
        assert_named(&lab.folded("later.folded"));
    }

    #[test]
    fn a_fault_in_the_headers_file_is_reported_without_its_contents() {
        let lab = stripped();
        lab.record("./shares 100");
        lab.write("headers", "X-Team: core\nBearer hunter2\n");
        let url = serve(&lab, 0);
        let said =
            |file| run(&lab, &url, &format!("env DEBUGINFOD_HEADERS_FILE={file} ./nperf report -i out.data")).err;
        let of_bad_line = said("headers");
        assert!(of_bad_line.contains("line 2") && !of_bad_line.contains("hunter2"), "{of_bad_line}");
        assert!(said("absent").contains("cannot read absent"));
    }

    #[test]
    #[ignore = "needs openssl"]
    fn a_server_is_trusted_if_the_systems_store_has_its_authority() {
        let lab = stripped();
        lab.record("./shares 300");
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        lab.out(&format!("{certify} -subj /CN=company -keyout company.key -out company.pem"));
        lab.out(&format!(
            "{certify} -subj /CN=server -keyout server.key -out server.pem -CA company.pem -CAkey company.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
        lab.out(&format!("install -D debug/kept buildid/{}/debuginfo", build_id(&lab)));
        lab.write("log", "");
        let _server =
            lab.start("sh -c 'exec openssl s_server -WWW -accept 127.0.0.1:0 -cert server.pem -key server.key > log'");
        wait_until("the server listens", || lab.read("log").contains("ACCEPT "));
        let url = format!("https://{}", lab.read("log").split("ACCEPT ").nth(1).unwrap().trim());

        let report = "./nperf report -q -i out.data -o later.folded";
        let refused = run(&lab, &url, report).err;
        assert_eq!(lab.folded("later.folded").share(&INLINED), 0.0);
        run(&lab, &url, &format!("env SSL_CERT_FILE=company.pem {report}"));
        assert_named(&lab.folded("later.folded"));
        assert!(refused.contains("SSL_CERT_FILE"), "{refused}");
    }
}
