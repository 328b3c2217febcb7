//! How the guests are started. No fault is done to them, but they live through all that are done to the rest.

use std::{env, fs, process::Command};

use anyhow::{Result, bail, ensure};
use muster_harness::{
    Launch, binary, installed,
    spring::{Jvm, java_in},
};

use crate::{
    fleet::Fleet,
    login,
    member::{Kind, Member},
    rollouts,
};

pub(crate) fn launch(member: Member, fleet: &Fleet) -> Result<Launch> {
    let name = member.kind.service();
    // Beginning with a server that gets killed, so that they have to find their way to another.
    let registry = fleet.urls_of(Kind::Registry, member.index + 1);
    Ok(match member.kind {
        Kind::Shop => {
            // A config server of the last release would serve them the head.
            let mut config =
                Vec::from_iter(fleet.current(Kind::Config).map(|it| fleet.fronts[&it].url()));
            let first = member.index % config.len();
            config.rotate_left(first);
            Launch::program(member.to_string(), binary(name)?)
                .arg("{port}")
                .env("MUSTER_REGISTRY_URL", registry.join(","))
                .env("MUSTER_CONFIG_URL", config.join(","))
                .env("MUSTER_CONFIG_LABEL", rollouts::BRANCH)
        }
        Kind::Starter => {
            let config = fleet.urls_of(Kind::Config, 1).join(",");
            let zone =
                Vec::from_iter(registry.iter().map(|url| format!("{url}/eureka/"))).join(",");
            java_in("starter", "boot4", Jvm::QuickStart)?
                .arg(format!("--spring.application.name={name}"))
                .arg(format!("--eureka.client.service-url.defaultZone={zone}"))
                .arg("--spring.config.import=configserver:")
                .arg(format!("--spring.cloud.config.uri={config}"))
                .ready_path("/settings")
        }
        Kind::XdsClient => {
            let mut muster = Command::new(binary("muster")?);
            let printed =
                muster.args(["xds-bootstrap", name, "--registry", &registry[0]]).output()?;
            ensure!(printed.status.success(), "{printed:?}");
            let bootstrap = env::temp_dir().join("xds-bootstrap.json");
            fs::write(&bootstrap, printed.stdout)?;
            Launch::program(name, installed("xds/bin/client")?)
                .arg(format!("xds:///{}", Kind::Backend.service()))
                .arg("/muster.test.v1.Echo/Say")
                .env("GRPC_XDS_BOOTSTRAP", bootstrap)
        }
        Kind::Provider => java_in("security", "authorization-server", Jvm::QuickStart)?
            .args(login::provider_settings())
            .ready_path("/oauth2/jwks"),
        _ => bail!("{member} is no guest"),
    })
}
