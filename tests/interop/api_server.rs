//! A real `kube-apiserver` with its `etcd`, from the part `kubernetes` of `tests/interop/install`.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use muster_harness::{Ca, Launch, Server, free_port, installed};

pub(crate) struct ApiServer {
    pub(crate) api: Server,
    _etcd: Server,
    pub(crate) ca: Ca,
}

impl ApiServer {
    /// The administrator's.
    pub(crate) const TOKEN: &str = "admin-token";

    pub(crate) async fn start(folder: &Path, flags: &[&str]) -> Result<Self> {
        let etcd = Launch::program("etcd", installed("etcd/bin/etcd")?).ready_path("/health");
        let urls = ["--listen-client-urls", "--advertise-client-urls"];
        let etcd = etcd.arg(format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()?));
        let etcd =
            etcd.args(urls.map(|flag| format!("{flag}=http://127.0.0.1:{{port}}"))).start().await?;
        let ca = Ca::new()?;
        let (identity, tokens) = (ca.server()?, folder.join("tokens.csv"));
        fs::write(&tokens, format!("{},admin,1,system:masters", Self::TOKEN))?;
        let keys = folder.join("accounts.key");
        let made = Command::new("openssl").args(["genrsa", "-out"]).arg(&keys).output()?;
        ensure!(made.status.success(), "openssl made no key");
        let files = [
            ("tls-cert-file", &identity.cert_path),
            ("tls-private-key-file", &identity.key_path),
            ("token-auth-file", &tokens),
            ("service-account-key-file", &keys),
            ("service-account-signing-key-file", &keys),
        ];
        let api = Launch::program("kube-apiserver", installed("kubernetes/bin/kube-apiserver")?)
            .args(files.map(|(flag, path)| format!("--{flag}={}", path.display())))
            .args(["--bind-address=127.0.0.1", "--secure-port={port}", "--authorization-mode=RBAC"])
            .arg(format!("--etcd-servers={}", etcd.url()))
            .arg("--service-account-issuer=https://127.0.0.1")
            .arg("--service-cluster-ip-range=198.51.100.0/24")
            .args(flags);
        let api = api.https(ca.https()?).ready_path("/readyz").start().await?;
        Ok(Self { api, _etcd: etcd, ca })
    }
}
