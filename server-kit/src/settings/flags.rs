//! The command-line flags that every server has. They are the highest layer of settings.

use std::path::PathBuf;

// The flags that every server has. This is no doc comment, since clap would open `--help` with it.
#[allow(missing_docs, reason = "see above")]
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize)]
pub struct ServerFlags {
    /// Read settings from a YAML or TOML file. `MUSTER_*` variables and flags override it
    #[arg(long, value_name = "FILE", env = "MUSTER_SETTINGS")]
    #[serde(skip)]
    pub settings: Option<PathBuf>,
    /// Read the application.yml of the Spring server that this one replaces. All other settings override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub spring_config: Option<PathBuf>,
    /// The active profiles for --spring-config, in place of SPRING_PROFILES_ACTIVE
    #[arg(long, value_name = "P[,P]", value_delimiter = ',', requires = "spring_config")]
    #[serde(skip)]
    pub profile: Vec<String>,
    /// Start although --spring-config has these keys, or keys under them, for a login or a registry that Muster lacks
    #[arg(long, value_name = "KEY[,KEY]", requires = "spring_config")]
    pub ignore_spring_keys: Option<String>,
    /// For a tool that reads a server's settings and serves nothing: no guard applies, and no repository is read.
    #[arg(skip)]
    #[serde(skip)]
    pub not_serving: bool,
    /// Listen here. Any address but loopback needs credentials or --allow-anonymous
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The URL at which others reach this server
    #[arg(long, value_name = "URL")]
    pub advertise: Option<String>,
    /// Keep data in this folder
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<String>,
    /// Register with this registry
    #[arg(long, value_name = "URL[,URL]")]
    pub registry: Option<String>,
    /// Give every grant to everyone who can reach the port
    #[arg(long)]
    pub allow_anonymous: bool,
}
