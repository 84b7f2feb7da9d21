//! C++ symbols, from the compilers and from the grammar's corners.

use std::collections::BTreeSet;

use nperf_symbolize::Name;

use crate::lab::{Lab, mutate, rounds};

/// The mangled names of the functions in `modern.cpp`.
fn symbols_from(compiler: &str) -> Vec<String> {
    let script = "nm modern.o | awk '$2 ~ /^[TtW]$/ && $3 ~ /^_Z/ { print $3 }'";
    let listing = Lab::new().sh(&format!("{compiler} -std=c++20 -c modern.cpp && {script}"));
    listing.lines().map(String::from).collect()
}

fn check_modern_code(compiler: &str) {
    let mut signatures = BTreeSet::new();
    for symbol in symbols_from(compiler) {
        let signature = Name::of(symbol.as_bytes()).signature.unwrap_or_else(|| panic!("{symbol}"));
        signatures.insert(signature.to_string());
    }
    for expected in [
        "Box<int>::put<int>(int&&)",
        "Box<int>::clear() const",
        "sum<int, long>(int, long)",
        "make<Box, 3>(Box<Task>*)",
        "later<char>(char)",
    ] {
        assert!(signatures.contains(expected), "{expected}: {signatures:#?}");
    }
}

#[test]
fn every_function_of_cpp20_code_from_gcc_has_a_signature() {
    check_modern_code("g++");
}

#[test]
#[ignore = "needs clang 19"]
fn every_function_of_cpp20_code_from_clang_has_a_signature() {
    check_modern_code("clang++-19");
}

#[test]
fn a_symbol_has_a_plain_name_and_a_signature() {
    for (symbol, plain, signature) in [
        ("_Z8checksumITkSt8integraliEvT_", "checksum<int>", "checksum<int>(int)"),
        // `S3_` is counted with the parts of the constraint.
        ("_ZN3BoxIiE3putITk4SameIT_ElEEvS3_", "Box<int>::put<long>", "Box<int>::put<long>(long)"),
        ("_ZN3geoW6shapes4areaENS_S0_6SquareE", "geo::area", "geo::area(geo::Square)"),
        ("_ZNH3Box4sizeERKS_", "Box::size", "Box::size(Box const&)"),
        ("_Z4callIJRidEEvDpOT_", "call<int&, double>", "call<int&, double>(int&, double&&)"),
        ("_Z4callIJEEviDpT_", "call<>", "call<>(int)"),
        (
            "_Z4sortPFbiiERA3_KcM3BoxKFvvE",
            "sort",
            "sort(bool (*)(int, int), char const (&) [3], void (Box::*)() const)",
        ),
        ("_ZNK3BoxcvT_IdEEv", "Box::operator double<double>", "Box::operator double<double>() const"),
        ("_ZN3BoxIiED2Ev", "Box<int>::~Box", "Box<int>::~Box()"),
        ("_Z4waiti.resume", "wait [clone .resume]", "wait(int) [clone .resume]"),
        (
            "_ZZ3runiENKUlT_E_clIcEEDaS_",
            "run::{lambda(auto:1)#1}::operator()<char>",
            "run(int)::{lambda(auto:1)#1}::operator()<char>(char) const",
        ),
    ] {
        let name = Name::of(symbol.as_bytes());
        assert_eq!((&*name.plain, name.signature.as_deref()), (plain, Some(signature)));
    }
}

#[test]
fn only_cpp_functions_have_signatures() {
    for symbol in ["parse", "_ZN4shop4cart3add17h0123456789abcdefE", "_RNvCs1234_4shop3add"] {
        assert_eq!(Name::of(symbol.as_bytes()).signature, None);
    }
}

#[test]
fn a_name_outlasts_parameters_that_are_not_understood() {
    assert_eq!(Name::of(b"_ZN3Box3putEi?"), Name { plain: "Box::put".into(), signature: None });
}

#[test]
fn damaged_and_deeply_nested_symbols_give_bounded_names() {
    let mut symbols = symbols_from("g++");
    for piece in ["P", "1aI", "J", "Z", "Xng", "Tp", "TtTt", "Dp", "F", "NUl"] {
        symbols.push(format!("_Z1fI{}", piece.repeat(10_000)));
    }
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..20 * rounds() as usize {
        let name = Name::of(&mutate(symbols[round % symbols.len()].as_bytes(), &mut random));
        assert!(name.plain.len() <= nperf_symbolize::MAX_NAME_LEN);
    }
}
