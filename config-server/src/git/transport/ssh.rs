//! Connects to a host over SSH, checks its key, logs in, and runs `git-upload-pack` there.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use muster_net::Address;
use russh::{
    Channel, ChannelMsg, Disconnect,
    client::{self, AuthResult, Config, GexParams, Handle, Msg},
    kex,
    keys::{
        Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use tokio::{
    io::{copy_bidirectional, duplex},
    task::spawn_blocking,
};
use tokio_util::task::AbortOnDropHandle;

use super::{HostCheck, Transport, dial, private_key, within};
use crate::git::error::{FetchError, quote};

/// How much of the command's error output is kept.
const MAX_STDERR: usize = 2048;

pub(super) struct SshLink {
    session: Handle<HostCheck>,
    channel: Channel<Msg>,
    has_answered: bool,
    stderr: Vec<u8>,
    _socket: AbortOnDropHandle<()>,
}

impl client::Handler for HostCheck {
    type Error = anyhow::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> anyhow::Result<bool> {
        self.verify(shown).map(|()| true)
    }
}

impl SshLink {
    pub(super) async fn open(
        transport: &Transport,
        user: &str,
        address: &Address,
        path: &str,
    ) -> Result<Self, FetchError> {
        let timeout = transport.settings.timeout;
        // The files are read for each fetch, so that a new or revoked key takes no restart.
        let (settings, host) = (Arc::clone(&transport.settings), address.clone());
        let (check, keys) = spawn_blocking(move || {
            anyhow::Ok((HostCheck::load(&settings.ssh, &host)?, private_key::load(&settings.ssh)?))
        })
        .await
        .context("cannot read the SSH keys")??;

        // russh's task would keep the socket for as long as a host stalls the key exchange. So it gets a pipe, and the
        // socket closes when this link is dropped.
        let mut socket = dial(address, timeout).await?;
        let (mut near, far) = duplex(64 << 10);
        let _socket = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = copy_bidirectional(&mut socket, &mut near).await;
        }));
        let handshake = client::connect_stream(Arc::new(config(&check)), far, check);
        let mut session =
            within(timeout, async { Ok(handshake.await.context("SSH failed")?) }).await?;

        if !within(timeout, log_in(&mut session, transport, user, keys)).await? {
            return Err(FetchError::Login(format!("{address} took no key or password for {user}")));
        }
        let command = format!("git-upload-pack '{}'", path.replace('\'', r"'\''"));
        let channel = within(timeout, async {
            let channel = session.channel_open_session().await.context("cannot open a channel")?;
            channel.exec(true, command).await.context("cannot run git-upload-pack")?;
            Ok(channel)
        })
        .await?;
        Ok(Self { session, channel, has_answered: false, stderr: Vec::new(), _socket })
    }

    pub(super) async fn send(&mut self, request: Bytes) -> Result<(), FetchError> {
        Ok(self.channel.data_bytes(request).await.context("cannot send")?)
    }

    pub(super) async fn receive(&mut self) -> Result<Option<Bytes>, FetchError> {
        let mut has_crashed = false;
        while let Some(message) = self.channel.wait().await {
            match message {
                ChannelMsg::Data { data } => {
                    self.has_answered = true;
                    return Ok(Some(data));
                }
                ChannelMsg::ExtendedData { data, .. } => {
                    self.stderr.extend(data.iter().take(MAX_STDERR - self.stderr.len()));
                }
                // A shell has these statuses for a command that it could not run, or that a signal ended.
                ChannelMsg::ExitStatus { exit_status: 126 | 127 | 129..=192 }
                | ChannelMsg::ExitSignal { .. } => has_crashed = true,
                ChannelMsg::Failure => return Err(anyhow!("the host runs no commands").into()),
                ChannelMsg::Close => break,
                _ => {}
            }
        }
        if self.has_answered || self.stderr.is_empty() {
            Ok(None)
        } else if has_crashed {
            Err(anyhow!("the remote failed: {}", quote(&self.stderr)).into())
        } else {
            Err(FetchError::declined(&self.stderr))
        }
    }

    pub(super) async fn close(mut self) {
        let _ = self.channel.eof().await;
        while let Ok(Some(_)) = self.receive().await {}
        let _ = self.session.disconnect(Disconnect::ByApplication, "", "").await;
        let _ = self.session.await;
        let _ = self._socket.await;
    }
}

fn config(check: &HostCheck) -> Config {
    let mut config = Config::default();
    let preferred = &mut config.preferred;
    preferred.key.to_mut().sort_by_key(|algorithm| !check.knows(algorithm));
    if check.takes_certificates() {
        preferred.host_key_certificates = preferred.key.clone();
    }
    // Hosts in FIPS mode have no Curve25519. Of the rest, these curves cost the least.
    let curves = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
    let exchanges = preferred.kex.to_mut();
    let at = exchanges.iter().position(|name| *name == kex::DH_GEX_SHA256).unwrap_or_default();
    exchanges.splice(at..at, curves);
    exchanges.push(kex::DH_G16_SHA512);
    // OpenSSH's least size, and the most that some hosts have.
    config.gex = GexParams::new(2048, 3072, 8192).expect("the sizes are in order");
    config
}

/// Tries the agent unless the settings name a key, then each key, then the password. A host that hangs up has refused.
async fn log_in(
    session: &mut Handle<HostCheck>,
    transport: &Transport,
    user: &str,
    keys: Vec<PrivateKey>,
) -> Result<bool, FetchError> {
    let ssh = &transport.settings.ssh;
    if ssh.private_key.is_none()
        && ssh.private_key_file.is_none()
        && let Ok(mut agent) = AgentClient::connect_env().await
    {
        for identity in agent.request_identities().await.unwrap_or_default() {
            let hash = rsa_hash(session, identity.public_key().algorithm()).await;
            let outcome = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    session.authenticate_publickey_with(user, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    session.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                }
            };
            if matches!(outcome, Ok(AuthResult::Success)) {
                return Ok(true);
            }
        }
    }
    for key in keys {
        let hash = rsa_hash(session, key.algorithm()).await;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
        if matches!(session.authenticate_publickey(user, key).await, Ok(AuthResult::Success)) {
            return Ok(true);
        }
    }
    let outcome = match &transport.password {
        Some(password) => session.authenticate_password(user, password.expose()).await,
        // Some hosts let anyone read.
        None => session.authenticate_none(user).await,
    };
    Ok(matches!(outcome, Ok(AuthResult::Success)))
}

/// The hash that an RSA key signs with. `None` is SHA-1, which is all that a host knows if it names no other.
async fn rsa_hash(session: &Handle<HostCheck>, key: Algorithm) -> Option<HashAlg> {
    if key.is_rsa() { session.best_supported_rsa_hash().await.ok()?? } else { None }
}
