// The parts of the page that need no browser.
import { expect, test } from "@playwright/test";
import { fitName, pathOf } from "../src/names.js";
import { TreeBuilder } from "../src/tree.js";

test("a long name keeps its function", () => {
  const cases = {
    "<alloc::vec::Vec<T, A> as core::ops::Drop>::drop": "alloc::vec::Vec::drop",
    "<a::B<fn() -> c::D>>::run::<(u8, u8)>::{closure#0}": "a::B::run::{closure#0}",
    "core::ptr::<impl core::fmt::Debug for a::B>::fmt": "core::ptr::fmt",
    "std::vector<int, std::allocator<int> >::operator[](unsigned long) const": "std::vector::operator[]",
    "a::operator<<(std::ostream&, a::B const&)": "a::operator<<",
    "(anonymous namespace)::Pass::run(llvm::Function&)": "Pass::run",
    "net/http.(*Server).Serve": "net/http.(*Server).Serve",
    "[span:a::b]": "[span:a::b]",
    "a::b<c": "a::b<c",
  };
  expect(Object.keys(cases).map((name) => pathOf(name).join("::"))).toEqual(Object.values(cases));
  const name = "<hashbrown::raw::RawTable<(K, V)>>::reserve_rehash::<F>";
  expect([99, 30, 21, 14, 8].map((room) => fitName(name, room))).toEqual([
    name,
    "raw::RawTable::reserve_rehash",
    "RawT…::reserve_rehash",
    "reserve_rehash",
    "reserve…",
  ]);
});

test("a tree gives back every path, and keeps each subtree in one range", () => {
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 0x7fffffff) % limit;
  const paths = Array.from({ length: 3000 }, () => Array.from({ length: below(12) }, () => below(5)));
  const builder = new TreeBuilder();
  const leaves = Int32Array.from(paths, (path) => path.reduce((node, frame) => builder.child(node, frame), 0));
  const { parent, frame, end } = builder.finish(leaves);
  const pathTo = (node) => (node ? [...pathTo(parent[node]), frame[node]] : []);
  expect(Array.from(leaves, pathTo)).toEqual(paths);
  const sizes = new Int32Array(end.length).fill(1);
  for (let node = end.length - 1; node > 0; node--) sizes[parent[node]] += sizes[node];
  expect(end.every((stop, node) => stop === node + sizes[node] && stop <= end[parent[node]])).toBe(true);
  expect(new Set(Array.from(end.keys(), (node) => pathTo(node).join())).size).toBe(end.length);
});
