//! The stated limits, each tried from both sides on a real server whose memory is capped.

/// Makes a test of each row: `name: server, limit, refusal => attempt;`. See [`trial::run`].
macro_rules! limits {
    ($($name:ident: $start:expr, $limit:expr, $refusal:expr => $attempt:expr;)+) => {$(
        #[tokio::test]
        async fn $name() -> anyhow::Result<()> {
            crate::trial::run($start.await?, $limit.into(), $refusal, $attempt).await
        }
    )+};
}

mod config;
mod dashboard;
mod eureka;
mod events;
mod gateway;
mod listener;
mod property_files;
mod registry;
mod requests;
mod trial;
mod turbine;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
