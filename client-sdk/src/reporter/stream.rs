//! One stream of reports to one aggregator.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::stream;
use muster_net::{Link, ReconnectBackoff};
use muster_proto::turbine::{self as proto, turbine_client::TurbineClient};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{Reported, figures::Sent};

const PERIOD: Duration = Duration::from_millis(500);
/// When nothing has changed, an empty report still shows that the application is alive.
const QUIET_PERIODS: u32 = 3;
/// A refusal lasts until someone changes a setting.
const AFTER_REFUSAL: Duration = Duration::from_secs(30);

const WITHOUT_CREDENTIALS: &str = "an aggregator is shown credentials only if it registered with its own, \
    at a registry whose peers need them too, and has TLS if the registry has";

pub(super) async fn keep_reporting(reported: Arc<Reported>, link: Link) {
    let mut identity = reported.identity.subscribe();
    let (mut backoff, mut warned) = (ReconnectBackoff::default(), false);
    let sent = Arc::<Mutex<Sent>>::default();
    loop {
        let (reporter, began) = (identity.borrow_and_update().clone(), Instant::now());
        let Err(failure) = tokio::select! {
            ended = report(&reported, reporter, &sent, &link) => ended,
            _ = identity.changed() => continue,
        };
        let (aggregator, reason) = (link.url(), failure.message());
        if matches!(failure.code(), Code::Unauthenticated | Code::PermissionDenied) {
            if !std::mem::replace(&mut warned, true) {
                let hint = aggregator.credentials().is_none().then_some(WITHOUT_CREDENTIALS);
                tracing::warn!(%aggregator, reason, hint, "the aggregator refuses this application's figures");
            }
            sleep(AFTER_REFUSAL).await;
        } else {
            tracing::debug!(%aggregator, reason, "reporting stopped");
            if began.elapsed() > AFTER_REFUSAL {
                backoff = ReconnectBackoff::default();
            }
            sleep(backoff.next_wait()).await;
        }
    }
}

async fn report(
    reported: &Arc<Reported>,
    reporter: proto::Reporter,
    sent: &Arc<Mutex<Sent>>,
    link: &Link,
) -> Result<Infallible, Status> {
    // The connection pulls each report when it has room for it, so none queue up for a slow aggregator. It would go on
    // pulling after this future is dropped, were it not told to end.
    let ended = tokio_util::sync::CancellationToken::new();
    let _end_on_drop = ended.clone().drop_guard();
    sent.lock().begin_stream();
    let start = (reported.clone(), sent.clone(), Some(reporter));
    let reports = stream::unfold(start, |(reported, sent, reporter)| async move {
        let request = match reporter {
            Some(_) => proto::ReportRequest { reporter, ..sent.lock().changes(&reported) },
            None => next_report(&reported, &sent).await,
        };
        Some((request, (reported, sent, None)))
    });
    let reports = stream::StreamExt::take_until(reports, ended.cancelled_owned());
    let mut responses = TurbineClient::new(link.clone()).report(reports).await?.into_inner();
    while let Some(response) = responses.message().await? {
        sent.lock().want_attempts_at(&response.attempts_at);
    }
    Err(Status::unavailable("the aggregator ended the stream"))
}

async fn next_report(reported: &Reported, sent: &Mutex<Sent>) -> proto::ReportRequest {
    let nothing = proto::ReportRequest::default();
    for _ in 0..QUIET_PERIODS {
        sleep(PERIOD).await;
        let changes = sent.lock().changes(reported);
        if changes != nothing {
            return changes;
        }
    }
    nothing
}
