//! A TCP link that a test can break.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    condition: Condition,
    /// Lets a connection notice a cut that was healed before it next ran.
    cuts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Condition {
    #[default]
    Well,
    Hung,
    Cut,
}

/// Forwards a loopback port to a target. Dropping it closes the port and its connections.
#[derive(Debug)]
pub struct Proxy {
    addr: SocketAddr,
    link: watch::Sender<Link>,
    accepted: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Starts forwarding to `target`, which need not be listening yet.
    pub async fn to(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let addr = listener.local_addr()?;
        let (link, watched) = watch::channel(Link::default());
        let accepted = Arc::new(AtomicUsize::new(0));
        let task = tokio::spawn(accept(listener, target, watched, Arc::clone(&accepted)));
        Ok(Self { addr, link, accepted, task })
    }

    /// The address to connect to.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// That address as an `http://` URL, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// How many connections it has accepted so far, in any condition.
    pub fn accepted(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    /// Closes every connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.link
            .send_modify(|link| *link = Link { condition: Condition::Cut, cuts: link.cuts + 1 });
    }

    /// Keeps connections open and accepts new ones, but passes nothing on until it is healed.
    pub fn hang(&self) {
        self.link.send_modify(|link| link.condition = Condition::Hung);
    }

    /// Forwards again. Connections that hung go on where they stopped.
    pub fn heal(&self) {
        self.link.send_modify(|link| link.condition = Condition::Well);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(
    listener: TcpListener,
    target: SocketAddr,
    link: watch::Receiver<Link>,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        accepted.fetch_add(1, Ordering::Relaxed);
        while connections.try_join_next().is_some() {}
        let at_start = *link.borrow();
        if at_start.condition == Condition::Cut {
            continue;
        }
        let (link, mut cuts) = (link.clone(), link.clone());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = cuts.wait_for(|link| link.cuts != at_start.cuts) => {}
                _ = forward(client, target, link) => {}
            }
        });
    }
}

async fn forward(
    mut client: TcpStream,
    target: SocketAddr,
    mut link: watch::Receiver<Link>,
) -> io::Result<()> {
    well(&mut link).await?;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(
        pump(from_client, to_server, link.clone()),
        pump(from_server, to_client, link)
    )?;
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        // A hung link hides a close or a reset, too.
        well(&mut link).await?;
        match read? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}

async fn well(link: &mut watch::Receiver<Link>) -> io::Result<()> {
    link.wait_for(|link| link.condition == Condition::Well)
        .await
        .map(drop)
        .map_err(io::Error::other)
}
