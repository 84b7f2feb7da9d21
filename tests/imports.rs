//! Imports go one way: between the rows of `ARCHITECTURE.md`, and between any two files of a crate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};

/// A module of the main crate may import only from those before it.
const ORDER: [&str; 15] = [
    "base",
    "profile",
    "analysis",
    "format",
    "instrument",
    "machine",
    "code",
    "tasks",
    "stacks",
    "account",
    "pipeline",
    "import",
    "archive",
    "profiler",
    "cli",
];
const CRATES: [&str; 4] = ["src", "sampler/src", "unwind/src", "symbolize/src"];

type Segments = Vec<String>;

/// What one file says, less its tests.
#[derive(Default)]
struct Source {
    children: Vec<String>,
    /// The names that `use` brings in, and the paths that they stand for.
    aliases: BTreeMap<String, Segments>,
    /// Every path that it mentions, other than to export it again.
    mentions: Vec<Segments>,
    /// How many inline modules the visit is inside.
    depth: usize,
}

impl Source {
    fn mention(&mut self, mut path: Segments) {
        let ways_out = path.iter().take(self.depth).take_while(|segment| *segment == "super").count();
        path.drain(..ways_out);
        self.mentions.push(path);
    }
}

/// Each name in a `use` tree, with its whole path. A glob has no name.
fn flatten(tree: &syn::UseTree, prefix: &[String]) -> Vec<(Option<String>, Segments)> {
    let extended = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &extended(&path.ident)),
        syn::UseTree::Name(name) if name.ident == "self" => vec![(prefix.last().cloned(), prefix.into())],
        syn::UseTree::Name(name) => vec![(Some(name.ident.to_string()), extended(&name.ident))],
        syn::UseTree::Rename(rename) => vec![(Some(rename.rename.to_string()), extended(&rename.ident))],
        syn::UseTree::Glob(_) => vec![(None, prefix.into())],
        syn::UseTree::Group(group) => group.items.iter().flat_map(|item| flatten(item, prefix)).collect(),
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        syn::Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string().replace(' ', "");
            condition == "test" || condition.starts_with("all(test,")
        }
        _ => false,
    })
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if is_for_tests(&module.attrs) {
            return;
        }
        if module.content.is_none() {
            self.children.push(module.ident.to_string());
        }
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (name, path) in flatten(&item.tree, &[]) {
            let is_from_a_child = path.first().is_some_and(|first| self.children.contains(first));
            let is_export = !matches!(item.vis, syn::Visibility::Inherited);
            if !(is_export && is_from_a_child) {
                self.mention(path.clone());
            }
            if let Some(name) = name {
                self.aliases.insert(name, path);
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
    }

    /// The path in `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// A crate's files, by the paths of their modules.
struct Crate(BTreeMap<Segments, Source>);

impl Crate {
    fn read(folder: &Path) -> Self {
        let mut files = BTreeMap::new();
        let mut unread = vec![Segments::new()];
        while let Some(module) = unread.pop() {
            let stem = folder.join(module.iter().collect::<PathBuf>());
            let candidates = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
            let text = candidates.iter().find_map(|path| std::fs::read_to_string(path).ok());
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&text.unwrap_or_else(|| panic!("no file for {module:?}"))).unwrap());
            unread.extend(source.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()));
            files.insert(module, source);
        }
        Self(files)
    }

    /// The file that defines what `path` means in `module`, whichever files export it on the way.
    fn definition(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(module.into()) };
        let source = &self.0[module];
        let inner = match first.as_str() {
            "crate" => Vec::new(),
            "self" => module.into(),
            "super" => module.split_last()?.1.into(),
            _ if source.children.contains(first) => [module, std::slice::from_ref(first)].concat(),
            // `use name::name` brings in a name from another crate.
            _ => {
                let alias = source.aliases.get(first).filter(|alias| alias[0] != *first)?;
                return self.definition(module, &[alias, rest].concat());
            }
        };
        let defines_it = |name: &String| {
            let source = &self.0[&inner];
            name != "super" && !source.children.contains(name) && !source.aliases.contains_key(name)
        };
        if rest.first().is_some_and(defines_it) { Some(inner) } else { self.definition(&inner, rest) }
    }

    /// For each file, the other files that it imports from.
    fn imports(&self) -> BTreeMap<&Segments, BTreeSet<Segments>> {
        let mut imports = BTreeMap::new();
        for (module, source) in &self.0 {
            let mut files: BTreeSet<_> =
                source.mentions.iter().filter_map(|path| self.definition(module, path)).collect();
            files.remove(module);
            imports.insert(module, files);
        }
        imports
    }

    /// Each import from which a chain of others leads back to its file.
    fn imports_in_circles(&self) -> Vec<String> {
        let imports = self.imports();
        let leads_to = |from: &Segments, to: &Segments| {
            let mut seen = BTreeSet::new();
            let mut unvisited = vec![from];
            while let Some(file) = unvisited.pop() {
                if seen.insert(file) {
                    unvisited.extend(&imports[file]);
                }
            }
            seen.contains(to)
        };
        let mut found = Vec::new();
        for (file, others) in &imports {
            for other in others.iter().filter(|other| leads_to(other, file)) {
                found.push(describe(file, other));
            }
        }
        found
    }

    fn imports_against(&self, order: &[&str]) -> Vec<String> {
        let row = |file: &Segments| file.first().map(|top| order.iter().position(|name| name == top).unwrap());
        let mut found = Vec::new();
        for (file, others) in self.imports().into_iter().filter(|(file, _)| !file.is_empty()) {
            for other in others.iter().filter(|other| row(other) > row(file)) {
                found.push(describe(file, other));
            }
        }
        found
    }
}

fn describe(file: &Segments, other: &Segments) -> String {
    format!("{} imports {}", file.join("::"), other.join("::"))
}

fn own_crate(folder: &str) -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
}

#[test]
fn no_module_imports_from_a_later_one() {
    let main = own_crate("src");
    assert_eq!(main.0[&Segments::new()].children, ORDER);
    assert_eq!(main.imports_against(&ORDER), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = CRATES.map(|folder| own_crate(folder).imports_in_circles());
    assert!(circles.iter().all(Vec::is_empty), "{circles:#?}");
}

#[test]
fn an_import_is_found_behind_exports_and_inside_macros_but_not_in_tests() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("high")).unwrap();
    for (name, text) in [
        ("lib.rs", "mod low; mod middle; mod high; pub use high::LIMIT;"),
        ("low.rs", r#"pub fn show() { println!("{}", crate::LIMIT); }"#),
        ("middle.rs", "#[cfg(test)] mod tests { use crate::high::LIMIT; }"),
        ("high/mod.rs", "mod inner; pub use inner::LIMIT;"),
        ("high/inner.rs", "use super::super::{low::show, middle}; pub const LIMIT: u32 = 1;"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let made_up = Crate::read(folder.path());
    assert_eq!(made_up.imports_against(&["low", "middle", "high"]), ["low imports high::inner"]);
    assert_eq!(made_up.imports_in_circles(), ["high::inner imports low", "low imports high::inner"]);
}
