//! The dashboard's own settings and flags, beside those that every server has.

use std::time::Duration;

use muster_net::{Secret, ServerUrl};
use muster_server_kit::OwnSettings;
use serde::{Deserialize, Serialize};

/// All the dashboard's settings.
pub type Settings = muster_server_kit::Settings<DashboardSettings>;

/// The settings that only the dashboard has.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct DashboardSettings {
    /// The configuration servers. By default, those registered as `muster-config`.
    pub config_server: Vec<ServerUrl>,
    /// The aggregators. By default, those registered as `muster-turbine`.
    pub turbine: Vec<ServerUrl>,
    /// How long a sign-in lasts.
    #[serde(with = "humantime_serde")]
    pub session_lifetime: Duration,
    /// Seal the cookies of sign-ins through the provider. Dashboards with the same keys share those sign-ins.
    pub session_keys: Vec<Secret>,
}

impl Default for DashboardSettings {
    fn default() -> Self {
        Self {
            config_server: Vec::new(),
            turbine: Vec::new(),
            session_lifetime: Duration::from_secs(12 * 3600),
            session_keys: Vec::new(),
        }
    }
}

/// Muster's web console: the fleet, its calls, breakers, configuration and events.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
pub struct Flags {
    /// The configuration servers [default: those registered as muster-config]
    #[arg(long, value_name = "URL[,URL]")]
    pub config_server: Option<String>,
    /// The aggregators [default: those registered as muster-turbine]
    #[arg(long, value_name = "URL[,URL]")]
    pub turbine: Option<String>,
}

impl OwnSettings for DashboardSettings {
    const NAME: &str = "muster-dashboard";
    const PORT: u16 = 7979;
    type Flags = Flags;
}
