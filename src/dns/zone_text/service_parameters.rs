//! The `KEY=VALUE` words of SVCB and HTTPS records (RFC 9460).

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};

use data_encoding::BASE64;

use super::Word;
use super::data::{parse, push_string, text_bytes};

/// Each at the position of its number.
const KEYS: [&str; 9] = [
    "mandatory",
    "alpn",
    "no-default-alpn",
    "port",
    "ipv4hint",
    "ech",
    "ipv6hint",
    "dohpath",
    "ohttp",
];

pub fn write(words: &[Word], wire: &mut Vec<u8>) -> Result<(), String> {
    let mut sorted = BTreeMap::new();
    for word in words {
        let (key, text) = word.text.split_once('=').unwrap_or((&word.text, ""));
        let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
        if sorted.insert(key_number(key)?, value(key, text)?).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    for (key, value) in sorted {
        // A value too long for this field also makes the record too long, which is refused later.
        wire.extend([key, value.len() as u16].map(u16::to_be_bytes).as_flattened());
        wire.extend(value);
    }
    Ok(())
}

fn key_number(key: &str) -> Result<u16, String> {
    let known = KEYS.iter().position(|known| *known == key).map(|number| number as u16);
    let number = known.or_else(|| key.strip_prefix("key")?.parse().ok());
    number.ok_or_else(|| format!("`{key}` is not a service parameter"))
}

fn value(key: &str, text: &str) -> Result<Vec<u8>, String> {
    let (mut value, items) = (Vec::new(), text.split(','));
    match key {
        "mandatory" => {
            let keys = items.map(key_number).collect::<Result<BTreeSet<_>, _>>()?;
            value.extend(keys.into_iter().flat_map(u16::to_be_bytes));
        }
        "alpn" => {
            for protocol in split_list(&text_bytes(text)?) {
                if protocol.is_empty() {
                    return Err("`alpn` has an empty protocol".into());
                }
                push_string(&protocol, &mut value)?;
            }
        }
        "no-default-alpn" | "ohttp" if !text.is_empty() => {
            return Err(format!("`{key}` takes no value"));
        }
        "port" => value.extend(parse::<u16>(text, "a port")?.to_be_bytes()),
        "ipv4hint" => {
            for item in items {
                value.extend(parse::<Ipv4Addr>(item, "an IPv4 address")?.octets());
            }
        }
        "ipv6hint" => {
            for item in items {
                value.extend(parse::<Ipv6Addr>(item, "an IPv6 address")?.octets());
            }
        }
        "ech" => value = BASE64.decode(text.as_bytes()).map_err(|_| "`ech` is not base64")?,
        _ => value = text_bytes(text)?,
    }
    Ok(value)
}

/// Splits at commas. The list has its own backslash escapes, within those of the zone file.
fn split_list(list: &[u8]) -> Vec<Vec<u8>> {
    let (mut items, mut item, mut bytes) = (Vec::new(), Vec::new(), list.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b',' => items.push(std::mem::take(&mut item)),
            b'\\' => item.extend(bytes.next()),
            _ => item.push(byte),
        }
    }
    items.push(item);
    items
}
