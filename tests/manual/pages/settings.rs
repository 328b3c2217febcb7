//! The tables in `docs/settings.md` are generated from the servers' defaults.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use muster_server_kit::{Overrides, OwnSettings, ServerSettings, Settings};
use serde_json::Value;

use crate::root;

/// Each setting's dotted path and default.
fn leaves(prefix: &str, section: &Value) -> Vec<(String, Value)> {
    let within = |(key, value): (&String, &Value)| match value.as_object() {
        Some(inner) if !inner.is_empty() => leaves(&format!("{prefix}{key}."), value),
        _ => vec![(format!("{prefix}{key}"), value.clone())],
    };
    section.as_object().into_iter().flatten().flat_map(within).collect()
}

fn row<T: OwnSettings>(path: &str, default: &Value) -> String {
    let variable = format!("MUSTER_{}", path.replace('.', "_").to_uppercase());
    // A list of sections refuses text, where a list of names or URLs takes this.
    let given = |name: &str| (name == variable).then(|| "http://host:1".to_owned());
    let takes_text = || Settings::<T>::add_variables(&mut Overrides::default(), given).is_ok();
    let file_only = default.is_object() || (default.is_array() && !takes_text());
    let aliases = T::VARIABLES.iter().filter(|(_, setting)| *setting == path);
    let aliases: String = aliases.map(|(alias, _)| format!(", `{alias}`")).collect();
    let variables = if file_only { "File only".into() } else { format!("`{variable}`{aliases}") };
    let default = match default.to_string().replace(['"', '[', ']'], "").as_str() {
        // No secret has a default, but an empty one is masked too.
        "" | "null" | "{}" | "******" => String::new(),
        text => format!("`{text}` "),
    };
    format!("| `{path}` | {variables} | {default}|\n")
}

/// A table of `defaults`. Fails if one of them is explained on none of `pages`.
fn section<T: OwnSettings>(title: &str, defaults: &Value, pages: &[&str]) -> Result<String> {
    let read = |page| fs::read_to_string(root().join(format!("docs/{page}.md")));
    let prose = pages.iter().map(read).collect::<Result<String, _>>()?;
    let words: Vec<_> = prose.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let settings = leaves("", defaults);
    let paths = settings.iter().map(|(path, _)| path);
    let unnamed: Vec<_> =
        paths.filter(|path| path.split('.').any(|it| !words.contains(&it))).collect();
    ensure!(unnamed.is_empty(), "{pages:?} do not explain {unnamed:?}");

    let links: Vec<_> = pages.iter().map(|page| format!("[{page}.md]({page}.md)")).collect();
    let rows: String = settings.iter().map(|(path, default)| row::<T>(path, default)).collect();
    Ok(format!(
        "\n## {title}\n\nExplained in {}.\n\n| Setting | Variable | Default |\n| --- | --- | --- |\n{rows}",
        links.join(", ")
    ))
}

fn own<T: OwnSettings>(pages: &[&str]) -> Result<String> {
    section::<T>(&format!("`{}`", T::NAME), &serde_json::to_value(T::default())?, pages)
}

#[test]
fn the_settings_page_has_every_setting_and_default() -> Result<()> {
    use muster_registry::RegistrySettings;
    let shared = serde_json::to_value(ServerSettings::default())?;
    let tables = [
        section::<RegistrySettings>("Every server", &shared, &["servers", "security"])?,
        own::<RegistrySettings>(&["registry", "eureka", "on-call"])?,
        own::<muster_config::ConfigSettings>(&[
            "config-server",
            "config-sources",
            "vault",
            "sql",
            "encryption",
            "refresh",
        ])?,
        own::<muster_gateway::GatewaySettings>(&["gateway"])?,
        own::<muster_turbine::TurbineSettings>(&["turbine"])?,
        own::<muster_dashboard::DashboardSettings>(&["dashboard"])?,
    ];
    let file = root().join("docs/settings.md");
    let page = fs::read_to_string(&file)?;
    let (opening, _) = page.split_once("\n## Every server").context("the first table is gone")?;
    let expected = opening.to_owned() + &tables.concat();
    if env::var_os("MUSTER_UPDATE_MANUAL").is_some() {
        fs::write(&file, &expected)?;
    }
    let current = fs::read_to_string(&file)? == expected;
    ensure!(current, "docs/settings.md is out of date: run this test with MUSTER_UPDATE_MANUAL=1");
    Ok(())
}
