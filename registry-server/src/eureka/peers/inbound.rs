//! Applies the batches that Eureka servers replicate to this node, so that their clients are listed here too.

use http::StatusCode;

use super::batch::{Answer, Answers, Batch, Item, Verb, instance_json};
use crate::eureka::refusal::Refusal;
use crate::eureka::wire::{Format, InstanceInfo, Status};
use crate::eureka::writes::{Renewal, Writes};
use crate::model::InstanceKey;

/// Applies a batch in order, and returns the answers as JSON. One item's failure does not stop the rest.
pub(crate) async fn apply_batch(writes: Writes<'_>, json: &str) -> Result<String, Refusal> {
    let batch: Batch = serde_json::from_str(json)
        .map_err(|error| Refusal::Invalid(format!("cannot parse the batch: {error}")))?;
    let (mut answers, mut first_refused, mut refused) = (Answers::default(), None, 0);
    for item in &batch.replication_list {
        answers.response_list.push(apply(writes, item).await.unwrap_or_else(|refusal| {
            let status_code = refusal.status().as_u16();
            if !matches!(refusal, Refusal::NotFound) {
                refused += 1;
                first_refused.get_or_insert((item, refusal));
            }
            Answer { status_code, response_entity: None }
        }));
        tokio::task::consume_budget().await;
    }
    if let Some((Item { app_name, id, action, .. }, refusal)) = first_refused {
        let first = format!("{action:?} of {app_name:.255}/{id:.512}");
        tracing::warn!(refused, first, %refusal, "refused writes in an Eureka server's batch");
    }
    Ok(serde_json::to_string(&answers).expect("answers are plain data"))
}

async fn apply(writes: Writes<'_>, item: &Item) -> Result<Answer, Refusal> {
    let key = InstanceKey::new(&item.app_name, &item.id)?;
    writes.relay.note_replication(&key);
    let missing = |field| Refusal::Invalid(format!("Missing {field}"));
    let status = || {
        let status = item.status.as_deref().map(Status::from_eureka).transpose();
        status.map_err(|problem| Refusal::Invalid(format!("status {problem}")))
    };
    match item.action {
        Verb::Register => {
            let json = item.instance_info.as_ref().ok_or_else(|| missing("instanceInfo"))?;
            writes.register(InstanceInfo::read(json.get(), Format::Json)?).await?;
        }
        Verb::Heartbeat => {
            if let Renewal::PeerIsBehind(listing) =
                writes.heartbeat(&key, item.last_dirty_timestamp)?
            {
                let response_entity = Some(instance_json(&key.service, &listing));
                return Ok(Answer { status_code: StatusCode::CONFLICT.as_u16(), response_entity });
            }
        }
        Verb::Cancel => writes.cancel(&key)?,
        Verb::StatusUpdate => {
            writes.set_override(&key, Some(status()?.ok_or_else(|| missing("status"))?)).await?
        }
        Verb::DeleteStatusOverride => writes.clear_override(&key, status()?).await?,
    }
    Ok(Answer { status_code: StatusCode::OK.as_u16(), response_entity: None })
}
