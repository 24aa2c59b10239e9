//! A JSON Schema that a channel's messages must satisfy.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use jsonschema::{ValidationError, Validator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, limits};

/// A reason quotes the keys of a stranger's message, so it is cut to this many bytes.
const LONGEST_REASON: usize = 300;

/// A few references that each name the next one twice would take for ever to check.
const MOST_NODES: usize = 50_000;
const DEEPEST: usize = 256;

/// The keywords that can refuse a message, and `$schema`, by which a file says that it is meant as one.
const KEYWORDS: &str = "$schema $ref $dynamicRef $recursiveRef type enum const allOf anyOf oneOf not if \
    multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength pattern \
    items prefixItems contains minItems maxItems uniqueItems unevaluatedItems \
    required properties patternProperties additionalProperties unevaluatedProperties propertyNames \
    minProperties maxProperties dependencies dependentRequired dependentSchemas";

/// A JSON Schema, of any draft from 4 on. It may refer to nothing outside itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    text: String,
    #[serde(skip)]
    validator: OnceLock<Result<Arc<Compiled>, String>>,
}

struct Compiled {
    validator: Validator,
    /// In how many ways it leads back into itself.
    loops: usize,
}

impl Schema {
    /// The schema as compact JSON.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Fails with the reason why a payload does not satisfy it. The reason quotes none of its values.
    pub fn check(&self, payload: &[u8]) -> Result<(), String> {
        let message = parse(payload).map_err(|error| format!("it is not JSON ({error})"))?;
        let Compiled { validator, loops } =
            self.validator().map_err(|reason| format!("the schema is unusable: {reason}"))?;
        if validator.is_valid(&message) {
            return Ok(());
        }
        // The verdict visits each part once, but the search for a reason tries every way to it.
        if loops.max(&1).saturating_pow(depth(&message)).saturating_mul(payload.len()) > limits::PAYLOAD {
            return Err("it is nested too deeply to say where".into());
        }
        validator.validate(&message).map_err(|error| placed(&error, error.masked()))
    }

    fn validator(&self) -> Result<&Compiled, &String> {
        let compile = || {
            let schema = parse(self.text.as_bytes()).map_err(|error| error.to_string())?;
            let mut expansion = Expansion::new(&schema);
            if !expansion.fits(&schema) {
                return Err(format!("with its references written out, it has over {MOST_NODES} parts"));
            }
            let validator = jsonschema::validator_for(&schema).map_err(|error| placed(&error, &error))?;
            Ok(Arc::new(Compiled { validator, loops: expansion.loops }))
        };
        self.validator.get_or_init(compile).as_deref()
    }
}

impl FromStr for Schema {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unusable = |cause: &dyn fmt::Display| Error::Setting(format!("the schema is unusable: {cause}"));
        let json = parse(text.as_bytes()).map_err(|error| unusable(&format!("it is not JSON ({error})")))?;
        let text = json.to_string();
        if text.len() > limits::SCHEMAS {
            return Err(unusable(&format!(
                "it has {} bytes without spaces, and the limit is {}",
                text.len(),
                limits::SCHEMAS
            )));
        }
        let schema = Self { text, validator: OnceLock::new() };
        schema.validator().map_err(|reason| unusable(reason))?;
        if json.is_object() && KEYWORDS.split(' ').all(|keyword| json.get(keyword).is_none()) {
            return Err(unusable(
                &"it has no keyword such as \"type\" or \"required\", so it would accept anything; \
                  give a JSON Schema, not a sample message",
            ));
        }
        Ok(schema)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schema").field(&self.text).finish()
    }
}

/// A walk over a schema that follows its references, short of going round in a circle.
struct Expansion<'a> {
    root: &'a Value,
    /// The parts that can be referred to by a name, and not only by their place.
    named: Vec<(&'a str, &'a Value)>,
    path: Vec<&'a Value>,
    nodes: usize,
    loops: usize,
}

fn children(node: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = node.as_object().into_iter().flatten().map(|(name, child)| (name.as_str(), child));
    fields.chain(node.as_array().into_iter().flatten().map(|child| ("", child)))
}

fn depth(node: &Value) -> u32 {
    children(node).map(|(_, child)| depth(child) + 1).max().unwrap_or(0)
}

impl<'a> Expansion<'a> {
    fn new(root: &'a Value) -> Self {
        let (mut named, mut unseen) = (Vec::new(), vec![root]);
        while let Some(node) = unseen.pop() {
            let names =
                ["$id", "id", "$anchor", "$dynamicAnchor"].into_iter().filter_map(|keyword| node[keyword].as_str());
            named.extend(names.map(|name| (name, node)));
            unseen.extend(children(node).map(|(_, child)| child));
        }
        Self { root, named, path: Vec::new(), nodes: 0, loops: 0 }
    }

    /// Every part that a reference may mean.
    fn targets(&self, reference: &str) -> Vec<&'a Value> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let is_anchor = !fragment.is_empty() && !fragment.starts_with('/');
        let name = if is_anchor { fragment } else { address.rsplit('/').next().unwrap_or_default() };
        let named =
            self.named.iter().filter(|(other, _)| other.trim_end_matches('#').ends_with(name)).map(|&(_, node)| node);
        let root = address
            .is_empty()
            .then_some(self.root)
            .filter(|root| !self.named.iter().any(|(_, node)| std::ptr::eq(*node, *root)));
        let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        if is_anchor { named.collect() } else { named.chain(root).filter_map(|base| base.pointer(&pointer)).collect() }
    }

    fn fits(&mut self, node: &'a Value) -> bool {
        self.nodes += 1;
        if self.nodes > MOST_NODES || self.path.len() > DEEPEST {
            return false;
        }
        if self.path.iter().any(|above| std::ptr::eq(*above, node)) {
            self.loops += 1;
            return true;
        }
        self.path.push(node);
        let fits = children(node).all(|(name, child)| match (name, child.as_str()) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", Some(reference)) => {
                self.targets(reference).into_iter().all(|it| self.fits(it))
            }
            _ => self.fits(child),
        });
        self.path.pop();
        fits
    }
}

/// RFC 8259 lets a parser pass over a byte order mark, and Windows writes one.
pub(crate) fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

fn placed(error: &ValidationError, what: impl fmt::Display) -> String {
    let mut reason = match error.instance_path().as_str() {
        "" => what.to_string(),
        path => format!("at {path}, {what}"),
    };
    reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
    reason
}

#[cfg(test)]
mod tests {
    use super::*;

    const DISK: &str = r#"{"type":"object","required":["host"],"properties":{"used":{"type":"number","maximum":100}}}"#;

    #[test]
    fn a_refusal_names_the_place_and_not_the_value() {
        let schema: Schema = format!("\u{feff}{DISK}\r\n").parse().unwrap();
        assert_eq!(schema.check(b"\xef\xbb\xbf{\"host\": \"db1\", \"used\": 91}\r\n"), Ok(()));
        assert_eq!(schema.check(b"{}").unwrap_err(), "\"host\" is a required property");
        let reason = schema.check(br#"{"host": 1, "used": "secret"}"#).unwrap_err();
        assert!(reason.starts_with("at /used, ") && !reason.contains("secret"), "{reason}");
        assert!(schema.check(b"disk full").unwrap_err().starts_with("it is not JSON"));
        assert!(schema.check(&[b'['; 100_000]).is_err());
    }

    #[test]
    fn references_may_recur_but_not_multiply() {
        let tree: Schema = r##"{"type":"array","items":{"$ref":"#"}}"##.parse().unwrap();
        assert!(tree.check(b"[[], [[]]]").is_ok() && tree.check(b"[[1]]").is_err());
        for prefix in ["#/$defs/", "#"] {
            let step = |at: usize| {
                let next = serde_json::json!({ "$ref": format!("{prefix}d{}", at + 1) });
                (format!("d{at}"), serde_json::json!({ "$anchor": format!("d{at}"), "anyOf": [next, next] }))
            };
            let schema = serde_json::json!({ "$defs": (0..40).map(step).collect::<serde_json::Map<_, _>>() });
            assert!(schema.to_string().parse::<Schema>().unwrap_err().to_string().contains("written out"));
        }
    }

    #[test]
    fn a_schema_that_cannot_work_is_refused_when_it_is_set() {
        for (text, cause) in [
            ("{", "not JSON"),
            (r#"{"host":"db1","title":"disk full"}"#, "not a sample"),
            (r#"{"type":"strnig"}"#, "at /type"),
            (r#"{"$ref":"http://127.0.0.1:1/other.json"}"#, "other.json"),
            (&format!(r#"{{"title":"{}"}}"#, "x".repeat(limits::SCHEMAS)), "the limit is"),
        ] {
            let error = text.parse::<Schema>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
