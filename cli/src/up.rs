//! `muster up`: every server in one process.

mod shared;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use futures_util::{FutureExt, future::try_join_all};
use muster_sdk::shutdown_signal;
use muster_server_kit::{OwnSettings, Running, Settings, default_data_root, run_process};
use serde_json::{Value, json};

use self::shared::SharedSettings;
use crate::{demo::Demo, sample_config};

/// Each server also reads the `MUSTER_*` variables, such as `MUSTER_USER` and `MUSTER_PASSWORD`.
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Also run a few sample services that call each other
    #[arg(long)]
    demo: bool,
    /// Read settings from a YAML or TOML file. Each server takes those that it has
    #[arg(long, value_name = "FILE", env = "MUSTER_SETTINGS")]
    settings: Option<PathBuf>,
    #[command(flatten)]
    config: muster_config::Flags,
    /// Keep data in this folder [default: `muster/up` in your data folder]
    #[arg(long, value_name = "DIR", env = "MUSTER_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Listen on this IP address. Any but loopback needs credentials or --allow-anonymous
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    listen: std::net::IpAddr,
    /// Give every grant to everyone who can reach the ports
    #[arg(long)]
    allow_anonymous: bool,
    /// The registry's port [default: 8761]
    #[arg(long, value_name = "PORT")]
    registry_port: Option<u16>,
    /// The configuration server's port [default: 8888]
    #[arg(long, value_name = "PORT")]
    config_port: Option<u16>,
    /// The aggregator's port [default: 8989]
    #[arg(long, value_name = "PORT")]
    turbine_port: Option<u16>,
    /// The dashboard's port [default: 7979]
    #[arg(long, value_name = "PORT")]
    dashboard_port: Option<u16>,
    /// The gateway's port [default: 8080]
    #[arg(long, value_name = "PORT")]
    gateway_port: Option<u16>,
    /// Routes for the gateway, besides /NAME/** for each registered service
    #[arg(long, value_name = "FILE")]
    routes: Option<String>,
    /// Use any free port for each server whose port is not given
    #[arg(long)]
    any_ports: bool,
}

pub(crate) fn main(args: Args) -> ExitCode {
    run_process("muster", async {
        let signal = shutdown_signal();
        let shared = SharedSettings::read(args.settings.as_deref())?;
        let data = args.data_dir.clone().or_else(|| shared.data_dir.clone());
        let data = data.map_or_else(|| default_data_root().map(|root| root.join("up")), Ok)?;
        let data = std::path::absolute(data)?;

        let settings = args.settings(&shared, args.registry_port, &data, &json!({}))?;
        let client_tls = settings.server.client_tls.clone();
        let credentials = settings.server.own_credentials()?;
        let registry = muster_registry::start(settings).await.context("the registry")?;
        let (config, sample) = args
            .start_config(&shared, &data, &registry)
            .await
            .context("the configuration server")?;

        let own = json!({ "registry": url(&registry) });
        let turbine =
            muster_turbine::start(args.settings(&shared, args.turbine_port, &data, &own)?);
        let turbine = turbine.await.context("the aggregator")?;

        let own = json!({
            "registry": url(&registry),
            "config_server": url(&config),
            "turbine": url(&turbine),
        });
        let dashboard =
            muster_dashboard::start(args.settings(&shared, args.dashboard_port, &data, &own)?);
        let dashboard = dashboard.await.context("the dashboard")?;

        let own =
            json!({ "registry": url(&registry), "service_routes": true, "routes": args.routes });
        let gateway =
            muster_gateway::start(args.settings(&shared, args.gateway_port, &data, &own)?);
        let gateway = gateway.await.context("the gateway")?;

        println!("dashboard   {}", dashboard.url());
        println!("registry    {}", registry.url());
        println!("config      {}", config.url());
        println!("turbine     {}", turbine.url());
        println!("gateway     {}", gateway.url());
        let demo = match args.demo {
            true => Some(
                Demo::start(registry.url(), config.url(), credentials, &client_tls, sample.clone())
                    .await
                    .context("the demo")?,
            ),
            false => None,
        };
        if let Some(demo) = &demo {
            println!("storefront  {}", demo.storefront);
        }
        println!("\nData is kept in {}", data.display());
        let tells_story = args.demo && sample.is_some();
        if let Some(folder) = sample {
            println!(
                "The sample configuration is in {}; saved changes apply at once",
                folder.display()
            );
        }
        if tells_story {
            println!(
                "A commit will soon make payments fail. Watch the dashboard, or run `muster status`"
            );
        }
        println!("Ready. Ctrl-C stops everything.");

        // Each server stops before the servers that it calls, so that none logs a lost connection.
        let demo_stopped = async {
            signal.await;
            if let Some(demo) = demo {
                demo.stop().await;
            }
        };
        let demo_stopped = demo_stopped.shared();
        let users = [gateway, dashboard, turbine, config]
            .map(|server| server.run_until(demo_stopped.clone()));
        let (stop_registry, registry_stopping) = tokio::sync::oneshot::channel::<()>();
        let users = try_join_all(users).inspect(|_| drop(stop_registry));
        tokio::try_join!(users, registry.run_until(registry_stopping.map(drop))).map(drop)
    })
}

fn url(server: &Running) -> String {
    server.url().to_string()
}

impl Args {
    /// `own` holds the settings that tie this server to the others, and its flags.
    fn settings<T: OwnSettings>(
        &self,
        shared: &SharedSettings,
        port: Option<u16>,
        data: &Path,
        own: &Value,
    ) -> anyhow::Result<Settings<T>> {
        let mut overrides = shared.overrides::<T>()?;
        overrides.add_flags(own);
        let port = port.unwrap_or(if self.any_ports { 0 } else { T::PORT });
        overrides.set("listen", std::net::SocketAddr::new(self.listen, port).to_string());
        overrides.set("data_dir", data.join(T::NAME).to_string_lossy());
        if self.allow_anonymous {
            overrides.set("allow_anonymous", true);
        }
        let mut settings = Settings::from_overrides(overrides)?;
        settings.server.read_from(self.settings.as_deref());
        Ok(settings)
    }

    /// Also returns the sample's folder, if that is what it serves.
    async fn start_config(
        &self,
        shared: &SharedSettings,
        data: &Path,
        registry: &Running,
    ) -> anyhow::Result<(Running, Option<PathBuf>)> {
        let mut own = json!(self.config);
        own["registry"] = url(registry).into();
        let mut settings: muster_config::Settings =
            self.settings(shared, self.config_port, data, &own)?;
        let sample = (!settings.own.has_source()).then(|| data.join("sample-config"));
        if let Some(folder) = &sample {
            sample_config::unpack(folder)?;
            match self.demo {
                true => settings.own.git.uri = folder.to_string_lossy().into_owned().into(),
                false => settings.own.folder.path = folder.clone(),
            }
        }
        muster_config::configure_git(&settings)?;
        if let Some(folder) = sample.as_ref().filter(|_| self.demo) {
            sample_config::commit(folder)?;
        }
        Ok((muster_config::start(settings).await?, sample))
    }
}
