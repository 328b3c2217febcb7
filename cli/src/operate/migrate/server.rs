//! Checks one server: its files as Muster's server would read them, and then its build and sources.

use std::path::{self, Path};

use anyhow::Context;
use muster_config::ConfigSettings;
use muster_gateway::{Checked, GatewaySettings};
use muster_properties::{Environment, Setting};
use muster_registry::RegistrySettings;
use muster_server_kit::{OwnSettings, ServerFlags, ServerSettings, Settings};
use muster_turbine::TurbineSettings;

use super::{
    code::{self, Restated},
    libraries,
    project::{Kind, Module},
    report::{Finding, Report, keys},
    repository::Repository,
};
use crate::operate::output::quoted;

/// What the checks of all servers share.
pub(super) struct Check<'a> {
    pub(super) root: &'a Path,
    pub(super) flags: ServerFlags,
    pub(super) repository: Option<Repository>,
    pub(super) decided: Vec<String>,
}

impl Check<'_> {
    pub(super) async fn server(&self, module: &Module, kind: Kind) -> Report {
        let folder =
            module.folder.strip_prefix(self.root).ok().filter(|it| !it.as_os_str().is_empty());
        let mut report = Report::new(folder.unwrap_or(self.root).display().to_string(), kind);
        match kind {
            Kind::Eureka => {
                self.with::<RegistrySettings>(module, &mut report, |_, _| Checked::default()).await
            }
            Kind::Config => self.with(module, &mut report, config).await,
            Kind::Gateway => self.with(module, &mut report, gateway).await,
            Kind::Turbine => {
                self.with::<TurbineSettings>(module, &mut report, |_, _| Checked::default()).await
            }
            Kind::Dashboard => {
                report.command = "muster-dashboard --registry URL".to_owned();
                report.notes.push(Finding::new(
                    "it reads no Spring file, and finds its figures through the registry",
                ));
            }
        }
        if module.kinds.len() > 1 && module.kinds[0] != kind && kind != Kind::Dashboard {
            let text = "it shares a process with another server. In Muster each needs a port of its own: give this one \
                        --listen, and its clients the new address";
            report.decisions.push(Finding::new(text).named("shared-port"));
        }
        report
            .decisions
            .retain(|finding| !finding.name.as_ref().is_some_and(|it| self.is_decided(it)));
        self.shorten_paths(&mut report);
        report
    }

    pub(super) fn is_decided(&self, name: &str) -> bool {
        self.decided.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
    }

    /// `own` finds what only this kind of server can.
    async fn with<T: OwnSettings>(
        &self,
        module: &Module,
        report: &mut Report,
        own: impl FnOnce(&Settings<T>, &Environment) -> Checked,
    ) {
        report.command = self.command(T::NAME, module);
        let restated = self.files(module, report, own).await.unwrap_or_else(|error| {
            report.decisions.push(Finding::new(format!("{error:#}")));
            Restated::default()
        });
        if report.kind == Kind::Gateway && report.routes.is_empty() {
            report.notes.push(Finding::new(format!(
                "no route carries over. If this is an application that only has the gateway's library, leave it out \
                 with --decided {}",
                quoted(&module.name())
            )));
        }
        code::inspect(module, &restated, report);
        libraries::inspect(module, restated.collector, report);
    }

    /// Reports on the module's Spring files. It fails if they cannot be read at all.
    async fn files<T: OwnSettings>(
        &self,
        module: &Module,
        report: &mut Report,
        own: impl FnOnce(&Settings<T>, &Environment) -> Checked,
    ) -> anyhow::Result<Restated> {
        let file = module.file.as_ref().context(
            "it has no application.yml, so its settings come from elsewhere. Save them as one in its resources, and \
             check again",
        )?;
        let import = |application: &str, profiles: &str| match &self.repository {
            Some(repository) => repository.read(application, profiles),
            None => {
                let text = format!(
                    "it also takes the settings of `{application}` from the configuration repository, which was not \
                     checked. Name a checkout of that in --config-repo"
                );
                report.decisions.push(Finding::new(text).named("config-repo"));
                Ok(Vec::new())
            }
        };
        let found = Settings::<T>::check_spring(file, &self.flags, import).await?;
        let own = own(&found.settings, &found.environment);
        let (server, problems) = (&found.settings.server, [found.problems, own.problems].concat());
        let harmless = [found.harmless, own.harmless].concat();

        let all_problems = problems.join(" ");
        let is_accepted = |setting: &&Setting| !all_problems.contains(&setting.key);
        let matters = |setting: &&Setting| is_accepted(setting) && !harmless.contains(setting);
        report.routes = own.routes;
        report.carried = keys(found.carried.iter().filter(matters));
        report.harmless = keys(harmless.iter().filter(is_accepted));
        report.notes.extend(found.warnings.iter().chain(&own.warnings).map(Finding::new));
        let unchecked = module.profiles.iter().filter(|it| !found.profiles.contains(it)).cloned();
        for (text, names) in [
            (
                "these keys are ignored, and may have changed what the server did",
                keys(found.ignored.iter().filter(matters)),
            ),
            ("as the old server did, it needs a value for", found.variables),
            ("these profiles are not active, so check them with --profile", unchecked.collect()),
        ] {
            report.notes.extend(
                (!names.is_empty()).then(|| Finding::new(format!("{text}: {}", names.join(", ")))),
            );
        }
        for problem in &problems {
            let mut finding = Finding::new(problem);
            finding.message.extend(unused_login(problem, server, module));
            report.decisions.push(finding);
        }

        let (is_gateway, has_credentials) =
            (report.kind == Kind::Gateway, server.has_credentials());
        if !is_gateway && !has_credentials && !code::has_login(module) {
            report.command += " --allow-anonymous";
        }
        Ok(Restated {
            login: if is_gateway { own.has_access_rules } else { has_credentials },
            collector: server.spring.as_ref().is_some_and(|it| it.tracing().exports()),
            keys: found.environment,
        })
    }

    fn command(&self, program: &str, module: &Module) -> String {
        let file = module.file.clone().unwrap_or_else(|| module.resources.join("application.yml"));
        let options = [
            ("--spring-config", file.display().to_string()),
            ("--profile", self.flags.profile.join(",")),
            ("--ignore-spring-keys", self.flags.ignore_spring_keys.clone().unwrap_or_default()),
        ];
        let given = options.iter().filter(|(_, value)| !value.is_empty());
        given.fold(program.to_owned(), |line, (flag, value)| {
            format!("{line} {flag} {}", quoted(value))
        })
    }

    /// Messages name files from the project's folder. Commands keep paths that work from here.
    fn shorten_paths(&self, report: &mut Report) {
        let roots = [path::absolute(self.root).unwrap_or_default(), self.root.to_owned()];
        let roots = roots.map(|root| root.join("").display().to_string());
        for finding in report.notes.iter_mut().chain(&mut report.decisions) {
            for root in &roots {
                let text = format!(" {}", finding.message).replace(&format!(" {root}"), " ");
                finding.message = text.replace(&format!("({root}"), "(")[1..].to_owned();
            }
        }
    }
}

fn config(settings: &Settings<ConfigSettings>, _: &Environment) -> Checked {
    let problem = "it has no repository to serve. Give the server --git-uri or --config-dir, or add\n\
                   spring.cloud.config.server.git.uri: URI";
    let mut checked = Checked::default();
    checked.problems.extend((!settings.own.has_source()).then(|| problem.to_owned()));
    checked
}

fn gateway(settings: &Settings<GatewaySettings>, environment: &Environment) -> Checked {
    let mut checked = muster_gateway::check(settings, environment);
    if settings.own.admin_listen.is_none() {
        let text = "health and metrics are not served on the routes' port. Give them one of their own, and point \
                    health checks at it\nmanagement.server.port: PORT";
        checked.warnings.push(text.to_owned());
    }
    checked
}

/// A file that all services share often has a login's keys, which do nothing in a server with no library to read them.
fn unused_login(problem: &str, server: &ServerSettings, module: &Module) -> Option<String> {
    let keys = keys(server.login_keys.iter().filter(|setting| problem.contains(&setting.key)));
    (!keys.is_empty() && !module.libraries.is_empty() && !code::has_login(module)).then(|| {
        format!(
            ". Its build names no security library, so it probably did let everyone in: --ignore-spring-keys {}",
            quoted(&keys.join(","))
        )
    })
}
