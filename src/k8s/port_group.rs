//! A Service's endpoints, arranged so that a query reads only those that go into its reply.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use super::{Label, Port, Slice};

/// The endpoints of those of a Service's slices that have the same ports. Most Services have one.
pub struct PortGroup {
    pub ports: Box<[Port]>,
    /// Sorted, and each once.
    pub addresses: Box<[IpAddr]>,
    /// An endpoint that is in several slices counts each time.
    pub endpoint_count: usize,
    /// Sorted by label.
    rows: Box<[Row]>,
    /// The addresses of each row in turn.
    row_addresses: Box<[IpAddr]>,
}

struct Row {
    /// `None` if it is named after its one address.
    name: Option<Box<str>>,
    addresses: Range<u32>,
    endpoint_count: u32,
}

/// The endpoints that share a label.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub label: Label<'a>,
    /// Sorted, and each once.
    pub addresses: &'a [IpAddr],
    /// An endpoint that is in several slices counts each time.
    pub endpoint_count: usize,
}

impl PortGroup {
    /// With a `zone`, only the endpoints in that topology zone count.
    pub(super) fn all_of(
        slices: &[Arc<Slice>],
        use_pod_names: bool,
        zone: Option<&str>,
    ) -> Box<[Self]> {
        let mut slices: Vec<&Slice> = slices.iter().map(Arc::as_ref).collect();
        slices.sort_unstable_by_key(|&slice| &slice.ports);
        let groups = slices.chunk_by(|a, b| a.ports == b.ports);
        let groups = groups.map(|slices| Self::new(slices, use_pod_names, zone));
        groups.filter(|group| group.endpoint_count > 0).collect()
    }

    fn new(slices: &[&Slice], use_pod_names: bool, zone: Option<&str>) -> Self {
        let endpoints = slices.iter().flat_map(|&slice| {
            slice.endpoints.iter().filter(move |one| zone.is_none() || slice.zone_of(one) == zone)
        });
        let mut endpoints: Vec<_> =
            endpoints.map(|one| (one.label(use_pod_names), one.address)).collect();
        endpoints.sort();

        let (mut rows, mut row_addresses) = (Vec::new(), Vec::new());
        for same_label in endpoints.chunk_by(|a, b| a.0 == b.0) {
            let start = row_addresses.len() as u32;
            row_addresses.extend(same_label.chunk_by(|a, b| a == b).map(|same| same[0].1));
            let name = match same_label[0].0 {
                Label::Given(name) => Some(name.into()),
                _ => None,
            };
            let addresses = start..row_addresses.len() as u32;
            rows.push(Row { name, addresses, endpoint_count: same_label.len() as u32 });
        }
        let mut addresses = row_addresses.clone();
        addresses.sort();
        addresses.dedup();
        Self {
            ports: slices[0].ports.clone(),
            addresses: addresses.into(),
            endpoint_count: endpoints.len(),
            rows: rows.into(),
            row_addresses: row_addresses.into(),
        }
    }

    pub fn member(&self, label: Label<'_>) -> Option<Member<'_>> {
        let index = self.rows.binary_search_by(|row| self.label_of(row).cmp(&label)).ok()?;
        let row = &self.rows[index];
        let addresses = row.addresses.start as usize..row.addresses.end as usize;
        Some(Member {
            label: self.label_of(row),
            addresses: &self.row_addresses[addresses],
            endpoint_count: row.endpoint_count as usize,
        })
    }

    pub fn label_count(&self) -> usize {
        self.rows.len()
    }

    pub fn label(&self, index: usize) -> Label<'_> {
        self.label_of(&self.rows[index])
    }

    /// How many different pairs of label and address there are.
    pub fn pair_count(&self) -> usize {
        self.row_addresses.len()
    }

    pub fn pair(&self, index: usize) -> (Label<'_>, IpAddr) {
        let row = self.rows.partition_point(|row| row.addresses.end as usize <= index);
        (self.label(row), self.row_addresses[index])
    }

    fn label_of<'a>(&self, row: &'a Row) -> Label<'a> {
        match &row.name {
            Some(name) => Label::Given(name),
            None => Label::Dashed(self.row_addresses[row.addresses.start as usize]),
        }
    }
}
