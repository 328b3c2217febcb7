//! Reads which of a crate's top-level modules name which others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// For each top-level module, and each item that the crate's root defines, the others that it names. Each comes with a
/// file in which it does so. Tests and comments do not count.
pub(crate) type Imports = BTreeMap<String, BTreeMap<String, String>>;

pub(crate) fn of_crate(root: &Path) -> Result<Imports> {
    let (items, folder) = (parse(root)?, root.parent().context("the root has a folder")?);
    // A name that the root exports or imports stands for the module that it comes from.
    let mut homes = BTreeMap::new();
    for item in &items {
        match item {
            Item::Use(import) => {
                for (path, name) in paths(&import.tree) {
                    let home = path.into_iter().find(|step| step != "crate" && step != "self");
                    homes.extend(home.map(|home| (name, home)));
                }
            }
            _ => homes.extend(name_of(item).map(|name| (name.clone(), name))),
        }
    }
    // A macro may be exported under a module's name.
    homes.extend(items.iter().filter_map(name_of).map(|name| (name.clone(), name)));
    let defined = BTreeSet::from_iter(items.iter().filter_map(name_of));

    let mut imports = Imports::new();
    for item in &items {
        let Some(name) = name_of(item) else { continue };
        let mut named = Vec::new();
        collect(item, 0, root, folder, &mut named)?;
        let others = named.into_iter().filter_map(|(named, file)| {
            let home = homes.get(&named).filter(|home| defined.contains(*home) && **home != name);
            Some((home?.clone(), file))
        });
        let others = Vec::from_iter(others);
        imports.entry(name).or_default().extend(others);
    }
    Ok(imports)
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
    let mut items = syn::parse_file(&text).with_context(|| file.display().to_string())?.items;
    items.retain(|item| !is_for_tests(item));
    Ok(items)
}

fn is_for_tests(item: &Item) -> bool {
    let text =
        item.to_token_stream().into_iter().take_while(|it| !matches!(it, TokenTree::Ident(_)));
    text.map(|token| token.to_string().replace(' ', "")).any(|it| it == "[cfg(test)]")
}

fn name_of(item: &Item) -> Option<String> {
    Some(match item {
        Item::Mod(it) => it.ident.to_string(),
        Item::Fn(it) => it.sig.ident.to_string(),
        Item::Struct(it) => it.ident.to_string(),
        Item::Enum(it) => it.ident.to_string(),
        Item::Trait(it) => it.ident.to_string(),
        Item::Type(it) => it.ident.to_string(),
        Item::Const(it) => it.ident.to_string(),
        Item::Impl(it) => it.self_ty.to_token_stream().into_iter().next()?.to_string(),
        _ => return None,
    })
}

/// Adds the names at the crate's root that `item` reaches. `depth` is how many modules it is below the root, and
/// `folder` is where the files of its submodules are.
fn collect(
    item: &Item,
    depth: usize,
    file: &Path,
    folder: &Path,
    named: &mut Vec<(String, String)>,
) -> Result<()> {
    let paths = match item {
        Item::Mod(module) => {
            let folder = folder.join(module.ident.to_string());
            let (items, file) = match &module.content {
                Some((_, items)) => (items.clone(), file.to_owned()),
                None => {
                    let flat = folder.with_extension("rs");
                    let file = if flat.exists() { flat } else { folder.join("mod.rs") };
                    (parse(&file)?, file)
                }
            };
            let mut items = items.iter().filter(|item| !is_for_tests(item));
            return items.try_for_each(|item| collect(item, depth + 1, &file, &folder, named));
        }
        Item::Use(import) => paths(&import.tree).into_iter().map(|(path, _)| path).collect(),
        // Tokens, and not syntax, so that paths inside macros count.
        _ => paths_in(item.to_token_stream()),
    };
    for path in paths {
        let ups = path.iter().take_while(|step| *step == "super").count();
        let at_root =
            if path[0] == "crate" { path.get(1) } else { path.get(ups).filter(|_| ups == depth) };
        named.extend(at_root.map(|name| (name.clone(), file.display().to_string())));
    }
    Ok(())
}

/// Each path that a `use` imports, with the name that it gets.
fn paths(tree: &UseTree) -> Vec<(Vec<String>, String)> {
    match tree {
        UseTree::Path(step) => {
            let mut rest = paths(&step.tree);
            rest.iter_mut().for_each(|(path, _)| path.insert(0, step.ident.to_string()));
            rest
        }
        UseTree::Name(it) => vec![(vec![it.ident.to_string()], it.ident.to_string())],
        UseTree::Rename(it) => vec![(vec![it.ident.to_string()], it.rename.to_string())],
        UseTree::Glob(_) => vec![(vec!["*".into()], "*".into())],
        UseTree::Group(group) => group.items.iter().flat_map(paths).collect(),
    }
}

fn paths_in(tokens: TokenStream) -> Vec<Vec<String>> {
    let (mut paths, mut nested, mut colons) = (Vec::<Vec<String>>::new(), Vec::new(), 0);
    for token in tokens {
        match (&token, paths.last_mut()) {
            (TokenTree::Ident(step), Some(path)) if colons == 2 => path.push(step.to_string()),
            (TokenTree::Ident(step), _) => paths.push(vec![step.to_string()]),
            (TokenTree::Group(group), _) => nested.extend(paths_in(group.stream())),
            _ => {}
        }
        let is_colon = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
        colons = if is_colon { colons + 1 } else { 0 };
    }
    [paths, nested].concat()
}

/// The shortest ring that each module is part of, with the file behind each import.
pub(crate) fn rings(imports: &Imports) -> Vec<String> {
    let mut rings = BTreeMap::new();
    for start in imports.keys() {
        let (mut routes, mut seen) = (vec![vec![start]], BTreeSet::new());
        let mut next = 0;
        while let Some(route) = routes.get(next).cloned() {
            let onward = &imports[route[route.len() - 1]];
            if onward.contains_key(start) {
                let steps = route.iter().zip(route.iter().cycle().skip(1));
                let steps = steps.map(|(from, to)| {
                    format!("  {from} imports {to}, in {}\n", imports[*from][*to])
                });
                rings
                    .entry(BTreeSet::from_iter(route.clone()))
                    .or_insert(steps.collect::<String>());
                break;
            }
            let unseen = onward.keys().filter(|module| seen.insert(*module));
            routes.extend(unseen.map(|module| [&route[..], &[module]].concat()));
            next += 1;
        }
    }
    rings.into_values().collect()
}
