//! Reading and editing the ConfigMap that holds a cluster's override.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::corefile::Diagnostic;
use crate::k8s::{Keys, OVERRIDE_KEY, OVERRIDE_NAME, OVERRIDE_NAMESPACE, override_in};
use crate::ops::discovery::Api;
use crate::upstream::sources::override_file::{CLUSTER_SOURCE, Change, Override};

/// Each conflict means that another edit succeeded, so this many editors can all get through.
const MAX_TRIES: u32 = 50;
const MAX_PAUSE: Duration = Duration::from_millis(100);

pub struct Edit {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

pub fn parse(contents: &[u8]) -> Result<Override, Diagnostic> {
    Override::parse(Path::new(CLUSTER_SOURCE), contents)
}

/// A missing ConfigMap is empty. The inner error is for one that nodes refuse.
pub fn read(api: &Api) -> Result<Result<Override, Diagnostic>> {
    let contents = contents(&api.get(&path())?.unwrap_or_default());
    Ok(contents.and_then(|bytes| parse(&bytes)))
}

/// If someone else edits the ConfigMap meanwhile, the change is made again on top of theirs. If the
/// result would not load, the error is a [`Diagnostic`] and the ConfigMap stays as it was.
pub fn apply(api: &Api, change: &Change) -> Result<Edit> {
    for _ in 0..MAX_TRIES {
        let found: Option<Value> = api.get(&path())?;
        let exists = found.is_some();
        let mut object = found.unwrap_or_else(|| json!({"metadata": {"name": OVERRIDE_NAME}}));
        let before = contents(&object)?;
        let after = change.rewrite(Path::new(CLUSTER_SOURCE), &before)?;
        if after == before {
            return Ok(Edit { before, after });
        }
        set_contents(&mut object, &after)?;
        let outcome =
            if exists { api.replace(&path(), &object) } else { api.create(&collection(), &object) };
        match outcome? {
            Ok(_) => return Ok(Edit { before, after }),
            Err(refusal) if refusal.code == 409 || (exists && refusal.code == 404) => {
                std::thread::sleep(rand::random_range(Duration::ZERO..MAX_PAUSE));
            }
            Err(refusal) => bail!("{} refused the edit: {refusal}", api.server()),
        }
    }
    bail!("{CLUSTER_SOURCE} was changed by others at each of {MAX_TRIES} tries")
}

fn collection() -> String {
    format!("/api/v1/namespaces/{OVERRIDE_NAMESPACE}/configmaps")
}

fn path() -> String {
    format!("{}/{OVERRIDE_NAME}", collection())
}

fn contents(object: &Value) -> Result<Vec<u8>, Diagnostic> {
    let keys = |section: &str| Keys::deserialize(&object[section]).unwrap_or_default();
    let found = override_in(&keys("data"), &keys("binaryData"));
    found.map_err(|error| Diagnostic::unplaced(error.to_string()))
}

fn set_contents(object: &mut Value, contents: &[u8]) -> Result<()> {
    let (section, other, text) = match str::from_utf8(contents) {
        Ok(text) => ("data", "binaryData", text.to_owned()),
        Err(_) => ("binaryData", "data", BASE64.encode(contents)),
    };
    let fields = object.as_object_mut().context("the server's reply is no ConfigMap")?;
    if let Some(Value::Object(keys)) = fields.get_mut(other) {
        keys.remove(OVERRIDE_KEY);
    }
    let keys = fields.entry(section).or_insert(json!({})).as_object_mut();
    keys.context("the server's reply is no ConfigMap")?.insert(OVERRIDE_KEY.into(), text.into());
    Ok(())
}
