//! A parsed Corefile as one text, and as one hash.

use ring::digest::{Context, SHA512};

use super::lexer::source_text;
use super::{Block, Corefile, Directive, Token};

impl Corefile {
    /// One text, with imports pasted in, that parses back to the same blocks.
    ///
    /// Variables stay as they were written, so no secret from the environment reaches the disk.
    pub fn flattened(&self) -> String {
        let mut text = String::from("# A Corefile with its imports pasted in.\n");
        for block in &self.blocks {
            for token in key_tokens(block) {
                text.extend([&source_text(token), " "]);
            }
            write_braces(&mut text, &block.directives, 0);
            text.push('\n');
        }
        text
    }

    /// The SHA-512 of the parsed tokens and their lines, in hex: what `reload` compares.
    pub fn digest(&self) -> String {
        let mut hash = Context::new(&SHA512);
        for block in &self.blocks {
            hash_tokens(&mut hash, key_tokens(block));
            hash_directives(&mut hash, &block.directives);
        }
        data_encoding::HEXLOWER.encode(hash.finish().as_ref())
    }

    /// What the blocks mean, without where they were written: for comparing two Corefiles.
    #[cfg(any(test, fuzzing))]
    pub fn outline(&self) -> String {
        fn braces(directives: &[Directive]) -> String {
            let lines = directives.iter().map(|directive| {
                let words = std::iter::once(&directive.name).chain(&directive.args);
                let words: String = words.map(|word| format!("{:?} ", word.text)).collect();
                words + &braces(&directive.options)
            });
            format!("{{{}}}", lines.collect::<String>())
        }
        let blocks = self.blocks.iter().map(|block| {
            let keys =
                block.keys.iter().map(|key| format!("{}://{}:{} ", key.scheme, key.zone, key.port));
            keys.collect::<String>() + &braces(&block.directives)
        });
        blocks.collect()
    }
}

/// The keys as they were written: a CIDR once, however many zones it gave.
fn key_tokens(block: &Block) -> impl Iterator<Item = &Token> {
    let mut keys = block.keys.as_slice();
    std::iter::from_fn(move || {
        let token = &keys.first()?.token;
        let count = token.zones().map_or(1, |zones| zones.len());
        keys = keys.get(count..).unwrap_or_default();
        Some(token)
    })
}

fn write_braces(text: &mut String, directives: &[Directive], depth: usize) {
    let indent = "\t".repeat(depth);
    text.push_str("{\n");
    for directive in directives {
        text.extend([&indent, "\t", &source_text(&directive.name)]);
        for argument in &directive.args {
            text.extend([" ", &source_text(argument)]);
        }
        if !directive.options.is_empty() {
            text.push(' ');
            write_braces(text, &directive.options, depth + 1);
        }
        text.push('\n');
    }
    text.extend([&indent, "}"]);
}

fn hash_directives(hash: &mut Context, directives: &[Directive]) {
    hash.update(b"{");
    for directive in directives {
        hash_tokens(hash, std::iter::once(&directive.name).chain(&directive.args));
        hash_directives(hash, &directive.options);
    }
    hash.update(b"}");
}

fn hash_tokens<'a>(hash: &mut Context, tokens: impl Iterator<Item = &'a Token>) {
    for token in tokens {
        hash.update(format!("{:?}{:?}", token.at.to_string(), token.text).as_bytes());
    }
}
