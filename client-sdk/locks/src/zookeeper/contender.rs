//! One ephemeral, sequential node, named as Curator names them.

use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::path::CONTENDER;

#[derive(Clone)]
pub(super) struct Contender {
    parent: String,
    /// `lock-` or `lease-`.
    kind: &'static str,
    /// The name without its sequence number. It is ours alone, so a node whose creation was never
    /// confirmed can be found again.
    prefix: String,
    state: State,
}

#[derive(Clone)]
enum State {
    Absent,
    /// A request to create or delete it went unanswered.
    Unsure,
    Present(Node),
}

#[derive(Clone)]
pub(super) struct Node {
    path: String,
    /// The transaction that created it. These rise for the life of the ensemble, whereas sequence
    /// numbers start again with each new parent.
    pub(super) created: i64,
}

impl Contender {
    pub(super) fn new(parent: String, kind: &'static str, owner: &str) -> Self {
        Self { parent, kind, prefix: format!("{CONTENDER}{owner}-{kind}"), state: State::Absent }
    }

    pub(super) fn node(&self) -> Option<&Node> {
        match &self.state {
            State::Present(node) => Some(node),
            State::Absent | State::Unsure => None,
        }
    }

    pub(super) fn is_absent(&self) -> bool {
        matches!(self.state, State::Absent)
    }

    /// Its session has ended, and taken the node with it.
    pub(super) fn forget(&mut self) {
        self.state = State::Absent;
    }

    /// Joins the queue if it has not, and returns the path of the node just ahead.
    pub(super) async fn predecessor(&mut self, client: &Client) -> Result<Option<String>, Error> {
        let (mut queue, place) = self.queue(client).await?;
        Ok(place.checked_sub(1).map(|ahead| queue.swap_remove(ahead)))
    }

    /// Joins the queue if it has not, and returns the path of any other node in it.
    pub(super) async fn rival(&mut self, client: &Client) -> Result<Option<String>, Error> {
        let (mut queue, place) = self.queue(client).await?;
        queue.swap_remove(place);
        Ok(queue.pop())
    }

    /// Whether the node still exists. The check goes through the quorum as a write does: a read
    /// would be answered by a server that is cut off, while the others expire our session.
    pub(super) async fn confirm(&mut self, client: &Client) -> Result<bool, Error> {
        let Some(node) = self.node() else { return Ok(false) };
        let mut transaction = client.new_multi_writer();
        transaction.add_check_version(&node.path, -1)?;
        let exists = existed(transaction.commit().await.map_err(Error::from))?;
        if !exists {
            self.state = State::Absent;
        }
        Ok(exists)
    }

    /// Deletes the node, and returns whether there was one.
    pub(super) async fn leave(&mut self, client: &Client) -> Result<bool, Error> {
        self.settle(client).await?;
        let Some(Node { path, .. }) = self.node().cloned() else { return Ok(false) };
        self.state = State::Unsure;
        let existed = existed(client.delete(&path, None).await)?;
        self.state = State::Absent;
        Ok(existed)
    }

    /// The paths of the queue in order, and our place in it.
    async fn queue(&mut self, client: &Client) -> Result<(Vec<String>, usize), Error> {
        loop {
            self.settle(client).await?;
            if self.is_absent() {
                self.create(client).await?;
            }
            let queue = self.list(client).await?;
            let is_ours = |path: &String| self.node().is_some_and(|node| node.path == *path);
            match queue.iter().position(is_ours) {
                Some(place) => return Ok((queue, place)),
                None => self.state = State::Absent,
            }
        }
    }

    async fn create(&mut self, client: &Client) -> Result<(), Error> {
        let prefix = format!("{}/{}", self.parent, self.prefix);
        let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
        self.state = State::Unsure;
        loop {
            match client.create(&prefix, &[], &options).await {
                Ok((stat, sequence)) => {
                    let path = format!("{prefix}{sequence}");
                    self.state = State::Present(Node { path, created: stat.czxid });
                    return Ok(());
                }
                // The server removes an empty container at any time, even while we build on it.
                Err(Error::NoNode) => {
                    let container = CreateMode::Container.with_acls(Acls::anyone_all());
                    existed(client.mkdir(&self.parent, &container).await)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Finds out whether an unanswered request took effect.
    async fn settle(&mut self, client: &Client) -> Result<(), Error> {
        if !matches!(self.state, State::Unsure) {
            return Ok(());
        }
        // We may have moved to a server that has not yet heard of it.
        client.sync(&self.parent).await?;
        let prefix = format!("{}/{}", self.parent, self.prefix);
        let found = self.list(client).await?.into_iter().find(|path| path.starts_with(&prefix));
        self.state = match found {
            Some(path) => match client.check_stat(&path).await? {
                Some(stat) => State::Present(Node { path, created: stat.czxid }),
                None => State::Absent,
            },
            None => State::Absent,
        };
        Ok(())
    }

    /// Other children, such as the nodes of locks whose names lie below ours, are left out.
    async fn list(&self, client: &Client) -> Result<Vec<String>, Error> {
        let mut children = match client.list_children(&self.parent).await {
            Err(Error::NoNode) => Vec::new(),
            children => children?,
        };
        children.retain(|child| child.starts_with(CONTENDER) && child.contains(self.kind));
        let sequence = |child: &str| child.rsplit(self.kind).next().map(str::to_owned);
        children.sort_by_cached_key(|child| sequence(child));
        Ok(children.iter().map(|child| format!("{}/{child}", self.parent)).collect())
    }
}

fn existed<T>(outcome: Result<T, Error>) -> Result<bool, Error> {
    match outcome {
        Ok(_) => Ok(true),
        Err(Error::NoNode) => Ok(false),
        Err(error) => Err(error),
    }
}
