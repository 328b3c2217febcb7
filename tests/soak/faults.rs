//! Causing faults, and ending them.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use anyhow::{Result, ensure};
use muster_harness::{Proxy, Signal};
use tokio::{net::TcpStream, time::sleep};

use crate::{
    author::Author,
    fleet::Fleet,
    journal::Journal,
    member::Member,
    parties::Party,
    schedule::{Break, Fault, Round},
    stall::StalledReaders,
};

/// Takes the fleet through a round. When it returns, every fault has ended, but the head may still be a bad commit.
pub(crate) async fn inflict(
    round: &Round,
    fleet: &mut Fleet,
    author: &Author,
    journal: &mut Journal,
) -> Result<()> {
    let mut faults = Faults { fleet, author, readers: None, parties: BTreeMap::new() };
    for fault in &round.faults {
        journal.began(fault)?;
        faults.begin(fault).await?;
        sleep(round.stagger).await;
    }
    sleep(round.hold).await;
    for fault in &round.heals {
        faults.end(fault).await?;
        journal.note(format_args!("end   {fault}"))?;
        sleep(round.stagger).await;
    }
    Ok(())
}

struct Faults<'a> {
    fleet: &'a mut Fleet,
    author: &'a Author,
    readers: Option<StalledReaders>,
    parties: BTreeMap<Party, Vec<TcpStream>>,
}

impl Faults<'_> {
    async fn begin(&mut self, fault: &Fault) -> Result<()> {
        match fault {
            Fault::Kill(member) => self.terminate(*member, Signal::KILL)?,
            Fault::Stop(member) | Fault::Upgrade(member) | Fault::Downgrade(member) => {
                self.terminate(*member, Signal::TERM)?
            }
            Fault::Pause(member) => self.signal(*member, Signal::STOP)?,
            Fault::Partition(Break::Cut, ..) | Fault::CutOff(Break::Cut, _) => {
                self.links(fault).into_iter().for_each(Proxy::cut);
            }
            Fault::Partition(..) | Fault::CutOff(..) | Fault::HungRemote => {
                self.links(fault).into_iter().for_each(Proxy::hang);
            }
            Fault::BadCommits => self.author.go_wrong()?,
            Fault::FullDisk(member) => self.fleet.disks[member].fill()?,
            Fault::StalledReaders => self.readers = Some(StalledReaders::open(self.fleet).await?),
            Fault::Party(party) => {
                self.links(fault).into_iter().for_each(Proxy::hang);
                self.parties.insert(*party, party.arrive(self.fleet).await?);
            }
        }
        Ok(())
    }

    async fn end(&mut self, fault: &Fault) -> Result<()> {
        match fault {
            Fault::Kill(member) => self.fleet.get_mut(*member).respawn()?,
            Fault::Stop(member) => self.start_once_stopped(*member).await?,
            Fault::Upgrade(member) | Fault::Downgrade(member) => {
                self.fleet.install(*member, matches!(fault, Fault::Downgrade(_)))?;
                self.start_once_stopped(*member).await?;
                self.fleet.get_mut(*member).ready().await?;
            }
            Fault::Pause(member) => self.signal(*member, Signal::CONT)?,
            Fault::Partition(..) | Fault::CutOff(..) | Fault::HungRemote => {
                self.links(fault).into_iter().for_each(Proxy::heal);
            }
            // The next round mends the head, so that everyone is first seen to settle on the last good commit.
            Fault::BadCommits => {}
            Fault::FullDisk(member) => self.fleet.disks[member].free()?,
            Fault::StalledReaders => self.readers = None,
            Fault::Party(party) => {
                self.parties.remove(party);
                self.links(fault).into_iter().for_each(Proxy::cut);
            }
        }
        Ok(())
    }

    async fn start_once_stopped(&mut self, member: Member) -> Result<()> {
        let server = self.fleet.get_mut(member);
        let status = server.exited().await?;
        ensure!(status.success(), "{member} did not stop cleanly: {status}");
        server.respawn()
    }

    fn terminate(&mut self, member: Member, signal: Signal) -> Result<()> {
        if let Some(entrance) = self.fleet.entrances.get(&member) {
            entrance.open.store(false, Ordering::SeqCst);
        }
        self.signal(member, signal)
    }

    fn signal(&mut self, member: Member, signal: Signal) -> Result<()> {
        self.fleet.ensure_running(member)?;
        self.fleet.get_mut(member).signal(signal)
    }

    fn links(&self, fault: &Fault) -> Vec<&Proxy> {
        let Fleet { peer_links, fronts, git_link, hung_backend, .. } = &*self.fleet;
        match fault {
            Fault::Partition(_, node, others) => others
                .iter()
                .flat_map(|other| [&peer_links[&(*node, *other)], &peer_links[&(*other, *node)]])
                .collect(),
            Fault::CutOff(_, servers) => servers.iter().map(|server| &fronts[server]).collect(),
            Fault::HungRemote => vec![git_link],
            Fault::Party(Party::BadBackends) => vec![hung_backend],
            _ => Vec::new(),
        }
    }
}
