//! The settings that `muster up` gives to all of its servers: one file, and the variables.

use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_config::ConfigSettings;
use muster_dashboard::DashboardSettings;
use muster_gateway::GatewaySettings;
use muster_registry::RegistrySettings;
use muster_server_kit::{Overrides, OwnSettings, Settings};
use muster_turbine::TurbineSettings;

pub(super) struct SharedSettings {
    /// Each setting or section at the top level of the file.
    entries: Vec<Overrides>,
    /// A login for the servers' calls to each other, if there are users but no administrator.
    login: Overrides,
    pub(super) data_dir: Option<PathBuf>,
}

impl SharedSettings {
    pub(super) fn read(file: Option<&Path>) -> anyhow::Result<Self> {
        let mut all = Overrides::default();
        if let Some(file) = file {
            all.add_file(file)?;
            let mut entries = all.clone().split();
            entries.try_for_each(check).with_context(|| format!("in {}", file.display()))?;
        }
        let mut shared =
            Self { entries: all.split().collect(), login: Overrides::default(), data_dir: None };
        let overrides = shared.overrides::<RegistrySettings>()?;
        let server = Settings::<RegistrySettings>::from_overrides(overrides)?.server;
        if server.has_credentials() && server.user.is_none() && server.password.is_none() {
            shared.login.set("user", "muster-up");
            shared.login.set("password", uuid::Uuid::new_v4().to_string());
        }
        if server.listen.is_some() {
            tracing::warn!(
                "ignoring the setting `listen`; use --listen and the flags for the ports"
            );
        }
        Ok(Self { data_dir: server.data_dir, ..shared })
    }

    /// The entries that this server can read, and the variables on top of them.
    pub(super) fn overrides<T: OwnSettings>(&self) -> anyhow::Result<Overrides> {
        let mut overrides = self.login.clone();
        for entry in self.entries.iter().filter(|&entry| fault::<T>(entry).is_none()) {
            overrides.extend(entry.clone());
        }
        Settings::<T>::add_variables(&mut overrides, |name| std::env::var(name).ok())?;
        Ok(overrides)
    }
}

/// An entry that no server can read is a mistake.
fn check(entry: Overrides) -> anyhow::Result<()> {
    let faults = [
        fault::<RegistrySettings>(&entry),
        fault::<ConfigSettings>(&entry),
        fault::<TurbineSettings>(&entry),
        fault::<DashboardSettings>(&entry),
        fault::<GatewaySettings>(&entry),
    ];
    let Some(mut faults) = faults.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
    // A server that has the setting says more about it than those that do not.
    faults.sort_by_key(|(has_setting, _)| !has_setting);
    Err(faults.remove(0).1)
}

/// Why a server cannot read `entry`, and whether it has a setting of that name.
fn fault<T: OwnSettings>(entry: &Overrides) -> Option<(bool, anyhow::Error)> {
    let error = Settings::<T>::from_overrides(entry.clone()).err()?;
    let schema = Settings::<T>::default().masked();
    Some((schema.as_object()?.keys().any(|name| entry.has(name)), error))
}
