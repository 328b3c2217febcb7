//! The names in a request that nothing is written for. Any name gets the shared files, so only this shows a misspelt one.

use crate::{
    environment::{Environment, PropertySource},
    selector::{SHARED, Selector},
};

const ON_PROFILE: &str = "spring.config.activate.on-profile";
const GROUP: &str = "spring.profiles.group.";

pub(crate) fn applications(selector: &Selector, environment: &Environment) -> Vec<String> {
    let owns = |name: &str, source: &PropertySource| {
        let has_repository = source.file.as_ref().is_some_and(|file| file.layout.owner.is_some());
        has_repository || is_named_after(source, name)
    };
    let matches = |name: &&str| environment.sources.iter().any(|source| owns(name, source));
    let names = selector.applications().filter(|name| *name != SHARED && !matches(name));
    names.map(str::to_owned).collect()
}

pub(crate) fn profiles(selector: &Selector, environment: &Environment) -> Vec<String> {
    let matches = |name: &&str| environment.sources.iter().any(|source| is_for(source, name));
    let names = selector.profiles().filter(|name| *name != "default" && !matches(name));
    names.map(str::to_owned).collect()
}

fn is_for(source: &PropertySource, profile: &str) -> bool {
    let with_prefix = |prefix| source.properties.iter().filter(move |it| it.0.starts_with(prefix));
    // The loader removes the older key `spring.profiles`, so such a document may have been chosen by any profile.
    let may_be_chosen = source.name.contains(" (document #")
        && !source.name.ends_with("#0)")
        && with_prefix(ON_PROFILE).next().is_none();
    may_be_chosen
        || is_named_after(source, profile)
        || with_prefix(ON_PROFILE).any(|(_, it)| has_word(it.value.written(), profile))
        || with_prefix(GROUP).any(|(key, _)| has_word(&key[GROUP.len()..], profile))
}

fn is_named_after(source: &PropertySource, name: &str) -> bool {
    let Some(file) = &source.file else { return has_word(&source.name, name) };
    // `repos` and `{profile}` can give a name a repository of its own, whose files are all called `application`.
    let repository = file.layout.location.rsplit('/').next().unwrap_or_default();
    has_word(&file.path, name) || has_word(repository, name)
}

fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    })
}
