//! Git's packets, as a remote sends them: checked, with limits on their size and time.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, anyhow};
use bytes::{Bytes, BytesMut};
use git2::{ObjectFormat, Oid};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Link, within};
use crate::git::{
    error::{FetchError, quote},
    fetched::Refs,
    labels::is_served,
};

/// The packet that ends a list.
pub(super) const FLUSH: &str = "0000";

/// A remote must send this much for each `timeout` that passes, and may fall behind by [`SLACK`] of them. So one that
/// drips bytes fails, as a silent one does, while a large download takes as long as it needs.
const BYTES_PER_TIMEOUT: f64 = 65_536.0;
pub(super) const SLACK: u32 = 12;

/// The capabilities that matter to libgit2's fetch. It is told of no others.
const CAPABILITIES: [&str; 7] = [
    "multi_ack",
    "multi_ack_detailed",
    "side-band",
    "side-band-64k",
    "ofs-delta",
    "thin-pack",
    "object-format=sha256",
];

/// Puts the length before `text`.
pub(super) fn packet(text: String) -> String {
    format!("{:04x}{text}", text.len() + 4)
}

/// What a remote offers.
#[derive(Debug)]
pub(in crate::git) struct Advertisement {
    pub(in crate::git) refs: Refs,
    pub(in crate::git) format: ObjectFormat,
    pub(in crate::git) capabilities: Vec<&'static str>,
}

/// How much of one kind of data a remote may send in one fetch.
struct Quota {
    what: &'static str,
    mebibytes: u64,
    used: u64,
}

impl Quota {
    fn new(mebibytes: u64, what: &'static str) -> Self {
        Self { what, mebibytes, used: 0 }
    }

    fn spend(&mut self, bytes: &[u8]) -> Result<(), FetchError> {
        self.used += bytes.len() as u64;
        if self.used > self.mebibytes << 20 {
            return Err(FetchError::TooLarge { what: self.what, mebibytes: self.mebibytes });
        }
        Ok(())
    }
}

/// One fetch's exchange with a remote.
pub(in crate::git) struct Session {
    link: Link,
    received: BytesMut,
    timeout: Duration,
    /// How much longer the remote may keep us waiting, unless it sends more.
    credit: Duration,
    objects: Quota,
    messages: Quota,
    /// Whether the rest is a pack with no packets around it, as a remote without `side-band` sends it.
    is_bare_pack: bool,
    pub(super) stop: CancellationToken,
}

impl Session {
    pub(super) fn new(link: Link, timeout: Duration, stop: CancellationToken) -> Self {
        Self {
            link,
            received: BytesMut::new(),
            timeout,
            credit: timeout.saturating_mul(SLACK),
            objects: Quota::new(4096, "objects"),
            messages: Quota::new(16, "messages"),
            is_bare_pack: false,
            stop,
        }
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.link.is_stateless()
    }

    /// Reads the list that the remote opens with. A list that is cut short is an error, and never a shorter list.
    pub(in crate::git) async fn advertisement(&mut self) -> Result<Advertisement, FetchError> {
        // Hosts also list what is not kept, such as every pull request.
        let mut listed = Quota::new(256, "references");
        let mut kept = Quota::new(16, "branches and tags");
        let mut targets = HashMap::new();
        let (mut head, mut format, mut capabilities) = (None, ObjectFormat::Sha1, Vec::new());
        let mut in_preamble = false;
        loop {
            let packet = self.packet().await?;
            listed.spend(&packet)?;
            let line = match packet[4..].trim_ascii_end() {
                [] if packet == FLUSH && !in_preamble => break,
                // Over HTTP, the service's name and a flush come first.
                line @ ([] | [b'#', ..]) => {
                    in_preamble = !line.is_empty();
                    continue;
                }
                [b'E', b'R', b'R', b' ', message @ ..] => {
                    return Err(FetchError::declined(message));
                }
                line if line == b"version 1" || line.starts_with(b"shallow ") => continue,
                line => line,
            };
            in_preamble = false;
            let (line, offered) = split_at_byte(line, 0);
            for word in String::from_utf8_lossy(offered).split_whitespace() {
                let known = CAPABILITIES.iter().find(|&&known| known == word);
                capabilities.extend(known.filter(|known| !capabilities.contains(*known)));
                if let Some(branch) = word.strip_prefix("symref=HEAD:") {
                    head = Some(branch.to_owned());
                } else if word == "object-format=sha256" && targets.is_empty() {
                    format = ObjectFormat::Sha256;
                }
            }
            let (id, name) = split_at_byte(line, b' ');
            let target = parse_id(id, format)
                .with_context(|| format!("the remote listed {:?} as a reference", quote(line)))?;
            // No label could name a branch that is not UTF-8.
            if let Some(name) = str::from_utf8(name).ok().filter(|name| is_storable(name)) {
                kept.spend(line)?;
                targets.insert(name.to_owned(), target);
            }
        }
        Ok(Advertisement { refs: Refs::new(targets, head), format, capabilities })
    }

    pub(super) async fn send(&mut self, request: Bytes) -> Result<(), FetchError> {
        if self.is_stateless() {
            self.received.clear();
        }
        within(self.timeout, self.link.send(request)).await
    }

    /// The next part of the answer to a request for objects, with its framing. Empty at the end of a bare pack.
    pub(super) async fn answer(&mut self) -> Result<Bytes, FetchError> {
        if !self.is_bare_pack {
            self.fill(4).await?;
            self.is_bare_pack = self.received.starts_with(b"PACK");
        }
        if self.is_bare_pack {
            while self.received.is_empty() && self.receive().await? {}
            self.objects.spend(&self.received)?;
            return Ok(self.received.split().freeze());
        }
        let packet = self.packet().await?;
        match &packet[4..] {
            // libgit2 would pass over these, and report only that the pack is short.
            [3, message @ ..] | [b'E', b'R', b'R', b' ', message @ ..] => {
                return Err(anyhow!("the remote failed: {}", quote(message)).into());
            }
            [1, ..] => self.objects.spend(&packet)?,
            [] | [2, ..] | [b'A', b'C', b'K', ..] | [b'N', b'A', b'K', ..] => {
                self.messages.spend(&packet)?;
            }
            other => return Err(anyhow!("the remote sent {:?} for a pack", quote(other)).into()),
        }
        Ok(packet)
    }

    pub(in crate::git) fn close(self) {
        self.link.close();
    }

    /// The next packet, with the four digits of its length.
    async fn packet(&mut self) -> Result<Bytes, FetchError> {
        self.fill(4).await?;
        let mut length = [0; 2];
        let length = hex::decode_to_slice(&self.received[..4], &mut length)
            .map(|()| usize::from(u16::from_be_bytes(length)));
        let length = match length {
            Ok(0) => 4,
            Ok(length @ 4..) => length,
            _ => return Err(anyhow!("the remote's answer is not in git's protocol").into()),
        };
        self.fill(length).await?;
        Ok(self.received.split_to(length).freeze())
    }

    async fn fill(&mut self, length: usize) -> Result<(), FetchError> {
        while self.received.len() < length {
            if !self.receive().await? {
                return Err(anyhow!("the remote's answer ended early").into());
            }
        }
        Ok(())
    }

    /// Returns false at the end of the answer.
    async fn receive(&mut self) -> Result<bool, FetchError> {
        let began = Instant::now();
        let Some(bytes) = within(self.timeout, self.link.receive()).await? else {
            return Ok(false);
        };
        let earned = self.timeout.as_secs_f64() * bytes.len() as f64 / BYTES_PER_TIMEOUT;
        let earned = Duration::try_from_secs_f64(earned).unwrap_or(Duration::MAX);
        let credit = self.credit.saturating_add(earned).checked_sub(began.elapsed());
        let credit = credit.context("the remote sends too slowly")?;
        self.credit = credit.min(self.timeout.saturating_mul(SLACK));
        self.received.extend_from_slice(&bytes);
        Ok(true)
    }
}

/// What comes before the first `byte` and what comes after it.
fn split_at_byte(bytes: &[u8], byte: u8) -> (&[u8], &[u8]) {
    let at = bytes.iter().position(|&found| found == byte);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + 1..]))
}

fn parse_id(digits: &[u8], format: ObjectFormat) -> Option<Oid> {
    let mut id = [0; 32];
    let id = &mut id[..if format == ObjectFormat::Sha1 { 20 } else { 32 }];
    hex::decode_to_slice(digits, id).ok()?;
    Oid::from_bytes(id).ok()
}

/// Whether this is a branch or tag that a clone can hold. Each is a file, and its lock's name is five bytes longer.
fn is_storable(name: &str) -> bool {
    is_served(name)
        && name.len() < 1000
        && name.split('/').all(|part| part.len() <= 250)
        && git2::Reference::is_valid_name(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::{
        io::{AsyncWriteExt, DuplexStream, duplex},
        time::sleep,
    };

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const ID: &str = "1111111111111111111111111111111111111111";

    fn session() -> (Session, DuplexStream) {
        let (ours, theirs) = duplex(1 << 20);
        (Session::new(Link::Git(Box::new(ours)), TIMEOUT, CancellationToken::new()), theirs)
    }

    async fn read(bytes: &[u8]) -> Result<Advertisement, FetchError> {
        let (mut session, mut remote) = session();
        remote.write_all(bytes).await.unwrap();
        drop(remote);
        session.advertisement().await
    }

    fn list() -> String {
        let lines = [
            format!("{ID} HEAD\0ofs-delta symref=* symref=HEAD:refs/heads/trunk agent=x\n"),
            format!("{ID} refs/heads/trunk\n"),
            format!("{ID} refs/heads/../../config\n"),
            format!("{ID} refs/heads/{}\n", "x".repeat(300)),
            format!("{ID} refs/pull/1/head\n"),
            format!("{ID} refs/tags/v1"),
            format!("{ID} refs/tags/v1^{{}}\n"),
        ];
        packet("# service=git-upload-pack\n".into()) + FLUSH + &lines.map(packet).concat() + FLUSH
    }

    #[tokio::test]
    async fn only_branches_and_tags_that_a_clone_can_hold_are_kept() {
        let offer = read(list().as_bytes()).await.unwrap();
        let mut names: Vec<_> = offer.refs.targets.keys().collect();
        names.sort();
        assert_eq!(names, ["refs/heads/trunk", "refs/tags/v1"]);
        assert_eq!(offer.refs.head.unwrap(), "refs/heads/trunk");
        assert_eq!(offer.capabilities, ["ofs-delta"]);
    }

    #[tokio::test]
    async fn a_list_that_is_cut_short_anywhere_is_an_error() {
        let list = list();
        for end in 0..list.len() {
            assert!(read(&list.as_bytes()[..end]).await.is_err(), "{end}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_download_goes_on_and_a_drip_does_not() {
        let (mut session, mut remote) = session();
        let began = Instant::now();
        tokio::spawn(async move {
            for size in [[60_000; 100], [1; 100]].concat() {
                sleep(TIMEOUT / 2).await;
                let _ = remote.write_all(packet("\x01".repeat(size)).as_bytes()).await;
            }
        });
        let error = loop {
            if let Err(error) = session.answer().await {
                break error;
            }
        };
        assert_eq!(error.to_string(), "the remote sends too slowly");
        assert_eq!(began.elapsed().as_secs(), 500 + 125);
    }

    #[tokio::test]
    async fn a_pack_without_end_is_cut_off_with_or_without_packets() {
        for start in [packet("\x01PACK".into()), "PACK".into()] {
            let (mut session, mut remote) = session();
            session.objects.used = (4096 << 20) - 2;
            remote.write_all(start.as_bytes()).await.unwrap();
            let error = session.answer().await.unwrap_err();
            assert_eq!(error.to_string(), "the remote sent more than 4096 MiB of objects");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_garbled_list_yields_only_valid_names(
            changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        ) {
            let mut list = list().into_bytes();
            for (at, byte) in changes {
                *at.get_mut(&mut list) = byte;
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
            if let Ok(offer) = runtime.block_on(read(&list)) {
                for name in offer.refs.targets.keys() {
                    prop_assert!(name.starts_with("refs/") && !name.contains(".."));
                }
            }
        }
    }
}
