//! The stated limits, each tried from both sides in a real process whose memory is capped.

/// Makes a test of each row: `name: subject, limit, refusal => attempt;`. See [`trial::run`].
macro_rules! limits {
    ($($(#[$mark:meta])* $name:ident: $start:expr, $limit:expr, $refusal:expr => $attempt:expr;)+) => {$(
        #[tokio::test]
        $(#[$mark])*
        async fn $name() -> anyhow::Result<()> {
            crate::trial::run($start.await?, $limit.into(), $refusal, $attempt).await
        }
    )+};
}

/// The same for limits of the SDK. Each trial is the application, so it runs in a process of its own.
macro_rules! application_limits {
    ($($name:ident: $start:expr, $limit:expr, $refusal:expr => $attempt:expr;)+) => {$(
        #[tokio::test]
        async fn $name() -> anyhow::Result<()> {
            crate::caps::alone(concat!(module_path!(), "::", stringify!($name)), async {
                let application = crate::caps::Application($start.await?);
                crate::trial::run(application, $limit.into(), $refusal, $attempt).await
            })
            .await
        }
    )+};
}

mod caps;
mod cli;
mod config;
mod config_insight;
mod config_rollouts;
mod config_sources;
mod crowd;
mod dashboard;
mod eureka;
mod events;
mod fleet_size;
mod gateway;
mod idle_streams;
mod listener;
mod property_files;
mod registry;
mod requests;
mod sdk_calls;
mod sdk_local;
mod sdk_spans;
mod trial;
mod turbine;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
