//! Gives a function the same name in two builds.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::profile::Profile;

/// What the unnamed functions of a file are called, together, when the two profiles hold different builds of it.
pub(crate) const UNMATCHED: &str = "+0x?";

/// What differs from build to build, and what takes its place.
const RULES: [(&str, &str); 11] = [
    // LLVM's and GCC's suffixes, as other demanglers leave them.
    (
        r"( \[clone [^\]]*\]| \(\.[a-z_]+[.0-9]*\)|\.(llvm|constprop|isra|part|lto_priv|__uniq)\.[0-9]+|\.cold(\.[0-9]+)?)+$",
        "",
    ),
    // Rust's symbol hashes and crate disambiguators.
    (r"::h[0-9a-f]{16}$|\[[0-9a-f]{12,16}\]", ""),
    (r"\{\{closure\}\}", "{closure}"),
    // The numbers of closures, impl blocks and lambdas shift when one is added above.
    (r"#[0-9]+\}", "}"),
    (r"\{lambda at [0-9:]+\}", "{lambda}"),
    (r"\$_[0-9]+", "$$_"),
    // The JVM numbers the classes that it generates, and gives hidden ones an address or a hash.
    (r"(\$\$Lambda|LambdaForm\$[A-Z]+)(\$[0-9]+)?([/.+_](0x[0-9a-f]+|[0-9]+))?", "$1"),
    (r"(\$Proxy|jdk[./]proxy|Generated[A-Za-z]*Accessor|lambda\$[^$ ]*\$)[0-9]+", "$1"),
    (r"(\$\$[A-Za-z]*CGLIB\$\$)[0-9a-f]+", "$1"),
    // V8 marks the tier that compiled a function.
    (r"^(JS|LazyCompile|Function):[~*^+]", "$1:"),
    (r"0x[0-9a-f]{8,}", "0x?"),
];

/// Renames the functions of all the profiles.
pub(crate) fn unify(profiles: &mut [Profile]) {
    let rules = RULES.map(|(pattern, stand_in)| (Regex::new(pattern).expect("the rules are well formed"), stand_in));
    let builds: Vec<_> = profiles.iter().map(builds).collect();
    let is_same_build = |file: &str| {
        let Some(ids) = builds[0].get(file) else { return false };
        let is_one_known_build = ids.len() == 1 && ids.iter().all(|id| !id.is_empty());
        is_one_known_build && builds.iter().all(|others| others.get(file) == Some(ids))
    };
    for profile in profiles {
        profile.rename_functions(|name| match unnamed_in(name) {
            Some(file) if is_same_build(file) => name.to_owned(),
            Some(file) => format!("{file}{UNMATCHED}"),
            None => stable_name(name, &rules),
        });
    }
}

/// The build ids of each file name.
fn builds(profile: &Profile) -> BTreeMap<String, BTreeSet<Box<[u8]>>> {
    let mut builds = BTreeMap::<_, BTreeSet<_>>::new();
    for module in profile.tables.modules.rows() {
        builds.entry(module.file_name().to_owned()).or_default().insert(module.build_id.clone());
    }
    builds
}

/// The file of `FILE+0xSTART`.
fn unnamed_in(name: &str) -> Option<&str> {
    let (file, start) = name.rsplit_once("+0x")?;
    u64::from_str_radix(start, 16).is_ok().then_some(file)
}

fn stable_name(name: &str, rules: &[(Regex, &str)]) -> String {
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    let mut name = if is_mangled { nperf_symbolize::demangle(name.as_bytes()).to_string() } else { name.to_owned() };
    for (pattern, stand_in) in rules {
        if pattern.is_match(&name) {
            name = pattern.replace_all(&name, *stand_in).into_owned();
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::sketch::Sketch;

    fn unified(names: [&str; 2], build_ids: [u8; 2]) -> [String; 2] {
        let mut profiles = [0, 1].map(|side| {
            let mut sketch = Sketch::new();
            sketch.module.build_id = [build_ids[side]].into();
            sketch.add(("main", 1), names[side], 0, 1).finish()
        });
        unify(&mut profiles);
        profiles.map(|profile| profile.function_weights()[0].name.to_owned())
    }

    #[test]
    fn a_function_keeps_its_name_across_builds() {
        for names in [
            ["bank::run::h0123456789abcdef", "_ZN4bank3run17hfedcba9876543210E.llvm.99"],
            ["bank[0123456789abcdef]::run::{closure#2}", "bank::run::{{closure}}"],
            ["parse.constprop.0.isra.1", "parse [clone .cold]"],
            ["main::{lambda(int)#1}::operator()", "main::{lambda(int)#3}::operator()"],
            ["main::{lambda at 12:9}::operator()", "main::{lambda at 14:9}::operator()"],
            ["Main$$Lambda$14/0x0000000800c01234.run", "Main$$Lambda/0x00007f12.run"],
            ["Main$$Lambda$15/1534030866.run", "Main$$Lambda$9/303563356.run"],
            ["jdk.proxy1.$Proxy14.call", "jdk.proxy2.$Proxy7.call"],
            ["void Main.lambda$start$0()", "void Main.lambda$start$2()"],
            ["sun.reflect.GeneratedMethodAccessor12.invoke", "sun.reflect.GeneratedMethodAccessor3.invoke"],
            ["JS:~hash app.js:1:1", "JS:*hash app.js:1:1"],
        ] {
            let [a, b] = unified(names, [1, 2]);
            assert_eq!(a, b);
        }
        assert_eq!(unified(["sha256", "sha512"], [1, 2]), ["sha256", "sha512"]);
    }

    #[test]
    fn unnamed_functions_are_told_apart_only_within_one_build() {
        let names = ["my app+0x10", "my app+0x20"];
        assert_eq!(unified(names, [1, 1]), names);
        assert_eq!(unified(names, [1, 2]), ["my app+0x?"; 2]);
    }
}
