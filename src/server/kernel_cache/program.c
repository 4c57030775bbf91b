// Answers DNS queries at tc ingress, from the entries that the daemon has put in a map.
//
// `./build` makes program.o from this. layout.rs has the daemon's side of every struct.
//
// Without CAP_PERFMON the verifier also checks what a processor might do on a wrong guess. So
// a query is copied rather than read in place, loops are unrolled, and offsets are masked.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

// Leaves the packet to the next program, or to the stack.
#define PASS TC_ACT_UNSPEC

#define DNS_HEADER 12
#define TYPE_AND_CLASS 4
#define MAX_NAME 255
#define OPT 11
// With dig's cookie, which the reply repeats.
#define OPT_WITH_COOKIE 23
#define MAX_QUERY (DNS_HEADER + MAX_NAME + TYPE_AND_CLASS + OPT_WITH_COOKIE)
#define MAX_REPLY 511
#define MAX_RECORDS 32
#define CLASSIC_UDP_SIZE 512

#define FLAG_RD 0x0100
#define FLAG_AD 0x0020
#define FLAG_CD 0x0010

#define EVENT_BYTES (1 << 20)
#define HOP_LIMIT 64
#define DONT_FRAGMENT 0x4000
// Set in the number of the set that holds the prefixes routed through a device.
#define ROUTED 0x80000000

// Hides what the compiler knows of a value, so that a check that the verifier needs stays in.
#define forget(value) asm volatile("" : "+r"(value))
#define masked(value, mask) ({ __u64 copy = (value); forget(copy); copy & (mask); })
#define swap(a, b) ({ typeof(a) moved = a; a = b; b = moved; })

// An IPv4 address fills the first word, and the rest are zero.
struct address {
    __u32 words[4];
};

struct listener_key {
    struct address address;
    __be16 port;
    __u16 is_ipv6;
};

struct listener {
    __u16 id;
    __u16 is_wildcard;
};

enum way_back { TRANSMIT, TO_PEER, LOOPBACK };

struct interface {
    // A bit for each list of interfaces that takes this one.
    __u64 groups;
    // The device that has the addresses and routes: this one, or its bridge.
    __u32 device;
    __u32 mtu;
    __u16 device_mac[3];
    __u16 way_back;
};

struct prefix_key {
    __u32 length;
    __u32 set;
    __u32 is_ipv6;
    struct address address;
};

struct entry_key {
    __u64 name[32];
    __u8 type_and_class[TYPE_AND_CLASS];
    __u16 listener;
    // DO and CD.
    __u8 variant;
    __u8 name_length;
};

struct record {
    __u16 ttl_offset;
    // The first of the records with which it may swap addresses.
    __u8 first_of_set;
    // 0 if it stays where it is.
    __u8 address_length;
};

struct contents {
    struct record records[MAX_RECORDS];
    __u64 reply[64];
};

struct entry {
    __u64 expires;
    __u64 serial;
    // 0 if TTLs count down.
    __u32 kept_ttl;
    // The set of clients that may have it, or 0 for all.
    __u32 clients;
    __u16 length;
    __u16 max_udp_size;
    __u16 group;
    __u16 record_count;
    struct contents contents;
};

enum outcome { PASSED, ANSWERED };

struct event {
    __u64 time;
    struct address client;
    struct address server;
    __be16 client_port;
    __u16 listener;
    __u16 is_ipv6;
    __u16 outcome;
};

// What does not fit on the stack. The two datagrams are padded with zeros for their checksums.
struct scratch {
    struct entry_key key;
    struct event event;
    struct udphdr udp;
    union {
        __u8 bytes[296];
        __u64 words[37];
    } query;
    struct record records[MAX_RECORDS];
    struct udphdr reply_udp;
    union {
        __u8 bytes[536];
        __u64 words[67];
    } reply;
    struct {
        struct address source, destination;
        __be32 length, protocol;
    } pseudo_header;
    union {
        struct iphdr v4;
        struct ipv6hdr v6;
    } ip;
    __u16 macs[6];
    __u8 opt[OPT_WITH_COOKIE + 1];
    struct listener_key listener_key;
    struct prefix_key prefix_key;
    struct bpf_sock_tuple tuple;
};

// The form of definition that needs no debugging information, whose paths would differ by machine.
struct map {
    __u32 type, key_size, value_size, max_entries, flags;
};

#define MAP(name, kind, key, value, size, flags) \
    struct map SEC("maps") name = {BPF_MAP_TYPE_##kind, sizeof(key), sizeof(value), size, flags}

MAP(listeners, HASH, struct listener_key, struct listener, 4096, BPF_F_NO_PREALLOC);
MAP(interfaces, HASH, __u32, struct interface, 4096, BPF_F_NO_PREALLOC);
MAP(entries, HASH, struct entry_key, struct entry, 16384, BPF_F_NO_PREALLOC);
MAP(prefixes, LPM_TRIE, struct prefix_key, __u8, 65536, BPF_F_NO_PREALLOC);
MAP(scratch, PERCPU_ARRAY, __u32, struct scratch, 1, 0);
struct map SEC("maps") events = {BPF_MAP_TYPE_RINGBUF, 0, 0, EVENT_BYTES, 0};

// By the low byte of a port, whether a listener may have it.
__u8 has_port[256];

static __always_inline __u16 read_u16(const __u8 *bytes) { return bytes[0] << 8 | bytes[1]; }

static __always_inline __u16 fold(__u32 sum) {
    sum = (sum & 0xffff) + (sum >> 16);
    return sum + (sum >> 16);
}

static __always_inline __u32 add_to_sum(__u32 sum, void *words, __u32 length) {
    return bpf_csum_diff(NULL, 0, words, length, sum);
}

// Reads the IP and UDP headers. Returns the datagram's length, or 0 unless the packet is one whole,
// plain datagram.
static __always_inline __u32 read_headers(struct __sk_buff *skb, struct scratch *s, int is_ipv6) {
    __u32 length, ip_length = is_ipv6 ? sizeof(s->ip.v6) : sizeof(s->ip.v4);
    if (bpf_skb_load_bytes(skb, ETH_HLEN, &s->ip, ip_length))
        return 0;
    if (is_ipv6) {
        if (s->ip.v6.nexthdr != IPPROTO_UDP || s->ip.v6.version != 6)
            return 0;
        length = bpf_ntohs(s->ip.v6.payload_len);
        __builtin_memcpy(&s->event.client, &s->ip.v6.saddr, sizeof(struct address));
        __builtin_memcpy(&s->event.server, &s->ip.v6.daddr, sizeof(struct address));
    } else {
        if (s->ip.v4.protocol != IPPROTO_UDP || s->ip.v4.version != 4 || s->ip.v4.ihl != 5 ||
            s->ip.v4.frag_off & ~bpf_htons(DONT_FRAGMENT))
            return 0;
        length = bpf_ntohs(s->ip.v4.tot_len) - ip_length;
        s->event.client = (struct address){{s->ip.v4.saddr}};
        s->event.server = (struct address){{s->ip.v4.daddr}};
    }
    if (skb->len != ETH_HLEN + ip_length + length ||
        bpf_skb_load_bytes(skb, ETH_HLEN + ip_length, &s->udp, sizeof(s->udp)))
        return 0;
    return bpf_ntohs(s->udp.len) == length ? length : 0;
}

// Whether a packet from the wire may have this address: not unspecified, loopback, mapped or multicast.
static __always_inline int is_ordinary(struct address *address, int is_ipv6) {
    __u8 first = *(__u8 *)address;
    return first != 0 && (is_ipv6 ? first != 0xff : first != 127 && first < 224);
}

// The socket that would get the query, or its reply.
static __always_inline struct bpf_sock *socket_for(struct __sk_buff *skb, struct scratch *s,
                                                   int is_ipv6, int is_reply) {
    struct address *from = is_reply ? &s->event.server : &s->event.client;
    struct address *to = is_reply ? &s->event.client : &s->event.server;
    __be16 from_port = is_reply ? s->udp.dest : s->udp.source;
    __be16 to_port = is_reply ? s->udp.source : s->udp.dest;
    if (is_ipv6) {
        __builtin_memcpy(s->tuple.ipv6.saddr, from, sizeof(*from));
        __builtin_memcpy(s->tuple.ipv6.daddr, to, sizeof(*to));
        s->tuple.ipv6.sport = from_port;
        s->tuple.ipv6.dport = to_port;
    } else {
        s->tuple.ipv4.saddr = from->words[0];
        s->tuple.ipv4.daddr = to->words[0];
        s->tuple.ipv4.sport = from_port;
        s->tuple.ipv4.dport = to_port;
    }
    __u32 size = is_ipv6 ? sizeof(s->tuple.ipv6) : sizeof(s->tuple.ipv4);
    return bpf_sk_lookup_udp(skb, &s->tuple, size, BPF_F_CURRENT_NETNS, 0);
}

// A socket that is bound to one address takes its queries away from a wildcard listener.
static __always_inline int reaches_wildcard(struct __sk_buff *skb, struct scratch *s, int is_ipv6) {
    struct bpf_sock *socket = socket_for(skb, s, is_ipv6, 0);
    if (!socket)
        return 0;
    __u32 bound = is_ipv6 ? socket->src_ip6[0] | socket->src_ip6[3] : socket->src_ip4;
    bpf_sk_release(socket);
    return !bound;
}

// On loopback, NAT has already seen the query, and would not undo its work on our reply. A client
// that is connected to the address in the packet proves that there was none.
static __always_inline int is_connected(struct __sk_buff *skb, struct scratch *s, int is_ipv6) {
    struct bpf_sock *socket = socket_for(skb, s, is_ipv6, 1);
    if (!socket)
        return 0;
    __u32 state = socket->state;
    bpf_sk_release(socket);
    return state == BPF_TCP_ESTABLISHED;
}

static __always_inline int has_client(struct scratch *s, __u32 set, int is_ipv6) {
    s->prefix_key = (struct prefix_key){64 + 128, set, is_ipv6, s->event.client};
    __u8 *is_in = bpf_map_lookup_elem(&prefixes, &s->prefix_key);
    return is_in && *is_in;
}

// Version 0, with no flag but DO.
static __always_inline int is_opt(const __u8 *opt, __u16 data_length) {
    return opt[0] == 0 && read_u16(opt + 1) == 41 && read_u16(opt + 5) == 0 &&
           (read_u16(opt + 7) & 0x7fff) == 0 && read_u16(opt + 9) == data_length;
}

// Finds the OPT at the end of the query, and copies it. Returns its length, or 0.
static __always_inline __u32 read_opt(struct __sk_buff *skb, struct scratch *s) {
    if (!bpf_skb_load_bytes(skb, skb->len - OPT, s->opt, OPT) && is_opt(s->opt, 0))
        return OPT;
    if (!bpf_skb_load_bytes(skb, skb->len - OPT_WITH_COOKIE, s->opt, OPT_WITH_COOKIE) &&
        is_opt(s->opt, 12) && read_u16(s->opt + OPT) == 10 && read_u16(s->opt + OPT + 2) == 8)
        return OPT_WITH_COOKIE;
    return 0;
}

// Eight letters at a time. The lengths of labels are below every letter.
static __always_inline __u64 to_lower_case(__u64 bytes) {
    const __u64 each = 0x0101010101010101;
    __u64 low = bytes & 0x7f * each;
    __u64 from_a = low + (0x80 - 'A') * each, past_z = low + (0x7f - 'Z') * each;
    return bytes | ((from_a ^ past_z) & ~bytes & 0x80 * each) >> 2;
}

// Hits wake the daemon only when they have filled a quarter of the ring, as waking it costs more
// than a hit. Queries that were passed on must leave room for hits.
static __always_inline long report(struct scratch *s, enum outcome outcome, __u64 query_length) {
    __u64 size = sizeof(s->event) + sizeof(s->udp) + query_length;
    __u64 used = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA), flags = 0;
    if (outcome == ANSWERED) {
        // The ring adds a header of 8 bytes, and rounds up to 8.
        int is_crossing = used < EVENT_BYTES / 4 && used + size + 16 >= EVENT_BYTES / 4;
        flags = is_crossing ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
    } else if (used > EVENT_BYTES / 8) {
        return 0;
    }
    s->event.outcome = outcome;
    forget(size);
    if (size > sizeof(s->event) + sizeof(s->udp) + MAX_QUERY)
        return -1;
    return bpf_ringbuf_output(&events, &s->event, size, flags);
}

// Sets every TTL, and shuffles the addresses of each set.
static __always_inline void finish_records(struct scratch *s, __u32 count, __u32 ttl) {
#pragma unroll
    for (__u32 index = 0; index < MAX_RECORDS; index++) {
        forget(count);
        if (index >= count)
            break;
        struct record *record = &s->records[index];
        // The TTL, the length of the data, and then the data.
        __u8 *here = s->reply.bytes + masked(record->ttl_offset, MAX_REPLY);
        *(__be32 *)here = bpf_htonl(ttl);
        if (index == 0 || !record->address_length)
            continue;
        __u32 first = record->first_of_set;
        __u32 other = first + bpf_get_prandom_u32() % (index - first + 1);
        __u16 offset = s->records[masked(other, MAX_RECORDS - 1)].ttl_offset;
        __u8 *there = s->reply.bytes + masked(offset, MAX_REPLY);
        __u32 *ours = (__u32 *)(here + 6), *theirs = (__u32 *)(there + 6);
        swap(ours[0], theirs[0]);
        if (record->address_length == 16) {
            swap(ours[1], theirs[1]);
            swap(ours[2], theirs[2]);
            swap(ours[3], theirs[3]);
        }
    }
}

// A partial checksum covers only the pseudo-header. The rest is left to a network card, if the
// packet ever meets one.
enum checksum { WRONG, WHOLE, PARTIAL };

static __always_inline __u32 pseudo_header_sum(struct scratch *s, __u32 length) {
    s->pseudo_header.source = s->event.client;
    s->pseudo_header.destination = s->event.server;
    s->pseudo_header.length = bpf_htonl(length);
    s->pseudo_header.protocol = bpf_htonl(IPPROTO_UDP);
    return add_to_sum(0, &s->pseudo_header, sizeof(s->pseudo_header));
}

static __always_inline enum checksum check(struct __sk_buff *skb, struct scratch *s, int is_ipv6,
                                           __u32 udp_offset) {
    if (!is_ipv6 && fold(add_to_sum(0, &s->ip.v4, sizeof(s->ip.v4))) != 0xffff)
        return WRONG;
    // Nothing tells a program which kind it is, but a change to the data leaves a partial one alone.
    __u32 at = udp_offset + offsetof(struct udphdr, check);
    if (bpf_l4_csum_replace(skb, at, 0, 1, 2) ||
        bpf_skb_load_bytes(skb, at, &s->reply_udp.check, 2))
        return WRONG;
    if (s->reply_udp.check == s->udp.check)
        return PARTIAL;
    bpf_skb_store_bytes(skb, at, &s->udp.check, 2, 0);
    if (!s->udp.check)
        return is_ipv6 ? WRONG : WHOLE;
    __u32 sum = pseudo_header_sum(s, bpf_ntohs(s->udp.len));
    sum = add_to_sum(sum, &s->udp, sizeof(s->udp) + sizeof(s->query));
    return fold(sum) == 0xffff ? WHOLE : WRONG;
}

static __always_inline void make_headers(struct scratch *s, int is_ipv6, __u32 length,
                                         enum checksum checksum) {
    s->reply_udp = (struct udphdr){s->udp.dest, s->udp.source, bpf_htons(length), 0};
    __u32 sum = pseudo_header_sum(s, length);
    if (checksum == PARTIAL) {
        s->reply_udp.check = fold(sum);
    } else {
        // Older kernels sum no more than 512 bytes at once.
        sum = add_to_sum(sum, &s->reply_udp, sizeof(s->reply_udp));
        sum = add_to_sum(sum, s->reply.bytes, 512);
        sum = add_to_sum(sum, s->reply.bytes + 512, sizeof(s->reply) - 512);
        s->reply_udp.check = (__u16)~fold(sum) ?: 0xffff;
    }
    if (is_ipv6) {
        s->ip.v6 = (struct ipv6hdr){
            .version = 6,
            .payload_len = bpf_htons(length),
            .nexthdr = IPPROTO_UDP,
            .hop_limit = HOP_LIMIT,
        };
        __builtin_memcpy(&s->ip.v6.saddr, &s->event.server, sizeof(struct address));
        __builtin_memcpy(&s->ip.v6.daddr, &s->event.client, sizeof(struct address));
    } else {
        s->ip.v4 = (struct iphdr){
            .version = 4,
            .ihl = 5,
            .tot_len = bpf_htons(sizeof(s->ip.v4) + length),
            .frag_off = bpf_htons(DONT_FRAGMENT),
            .ttl = HOP_LIMIT,
            .protocol = IPPROTO_UDP,
        };
        s->ip.v4.saddr = s->event.server.words[0];
        s->ip.v4.daddr = s->event.client.words[0];
        s->ip.v4.check = ~fold(add_to_sum(0, &s->ip.v4, sizeof(s->ip.v4)));
    }
    swap(s->macs[0], s->macs[3]);
    swap(s->macs[1], s->macs[4]);
    swap(s->macs[2], s->macs[5]);
}

// Turns the packet into the reply, and sends it back the way it came.
static __always_inline int send(struct __sk_buff *skb, struct scratch *s, __u32 ip_length,
                                __u64 length, enum way_back way_back) {
    forget(length);
    if (length < sizeof(s->reply_udp) || length > sizeof(s->reply_udp) + sizeof(s->reply) ||
        bpf_skb_change_tail(skb, ETH_HLEN + ip_length + length, 0))
        return PASS;
    // A network card's own sum of the packet begins after the Ethernet header.
    if (bpf_skb_store_bytes(skb, 0, s->macs, sizeof(s->macs), 0) ||
        bpf_skb_store_bytes(skb, ETH_HLEN, &s->ip, ip_length, BPF_F_RECOMPUTE_CSUM) ||
        bpf_skb_store_bytes(skb, ETH_HLEN + ip_length, &s->reply_udp, length, BPF_F_RECOMPUTE_CSUM))
        return TC_ACT_SHOT;
    switch (way_back) {
    case LOOPBACK:
        return PASS;
    case TO_PEER:
        // A bridge's port has marked it as meant for another host.
        bpf_skb_change_type(skb, PACKET_HOST);
        return bpf_redirect_peer(skb->ifindex, 0);
    default:
        return bpf_redirect(skb->ifindex, 0);
    }
}

static __always_inline int answer_in_family(struct __sk_buff *skb, int is_ipv6) {
    __u32 index = 0;
    struct scratch *s = bpf_map_lookup_elem(&scratch, &index);
    if (!s)
        return PASS;
    __u64 query_length = (__u64)read_headers(skb, s, is_ipv6) - sizeof(s->udp);
    if (query_length <= DNS_HEADER + TYPE_AND_CLASS || query_length > MAX_QUERY)
        return PASS;
    s->listener_key = (struct listener_key){s->event.server, s->udp.dest, is_ipv6};
    struct listener *listener = bpf_map_lookup_elem(&listeners, &s->listener_key);
    if (!listener || skb->gso_size || skb->vlan_present || !s->udp.source)
        return PASS;

    index = skb->ifindex;
    struct interface *interface = bpf_map_lookup_elem(&interfaces, &index);
    if (!interface || bpf_skb_load_bytes(skb, 0, s->macs, sizeof(s->macs)))
        return PASS;
    enum way_back way_back = interface->way_back;
    if (way_back == LOOPBACK) {
        if (!is_connected(skb, s, is_ipv6))
            return PASS;
    } else if (s->macs[0] != interface->device_mac[0] || s->macs[1] != interface->device_mac[1] ||
               s->macs[2] != interface->device_mac[2] || s->macs[3] & 1 ||
               !is_ordinary(&s->event.client, is_ipv6) || !is_ordinary(&s->event.server, is_ipv6)) {
        return PASS;
    }
    if (listener->is_wildcard && !reaches_wildcard(skb, s, is_ipv6))
        return PASS;

    // One question, which asks for recursion, and perhaps an OPT.
    __u32 ip_length = is_ipv6 ? sizeof(s->ip.v6) : sizeof(s->ip.v4);
    __u32 query_offset = ETH_HLEN + ip_length + sizeof(s->udp);
    __u8 *query = s->query.bytes;
    __builtin_memset(s->query.words, 0, sizeof(s->query));
    forget(query_length);
    if (query_length == 0 || query_length > MAX_QUERY ||
        bpf_skb_load_bytes(skb, query_offset, query, query_length))
        return PASS;
    __u16 flags = read_u16(query + 2);
    if ((flags & ~(FLAG_AD | FLAG_CD)) != FLAG_RD || read_u16(query + 4) != 1 ||
        read_u16(query + 6) || read_u16(query + 8) || read_u16(query + 10) > 1)
        return PASS;
    __u32 opt_length = 0;
    if (query[11] && !(opt_length = read_opt(skb, s)))
        return PASS;
    __u32 dnssec_ok = opt_length ? s->opt[7] >> 7 : 0;

    // The name is not parsed. If it equals an entry's, it is well formed.
    __u64 name_length = query_length - DNS_HEADER - TYPE_AND_CLASS - opt_length;
    __builtin_memset(s->key.name, 0, sizeof(s->key.name));
    forget(name_length);
    if (name_length == 0 || name_length > MAX_NAME ||
        bpf_skb_load_bytes(skb, query_offset + DNS_HEADER, s->key.name, name_length) ||
        bpf_skb_load_bytes(skb, query_offset + DNS_HEADER + name_length, s->key.type_and_class,
                           TYPE_AND_CLASS))
        return PASS;
    s->key.name_length = name_length;
#pragma unroll
    for (__u32 word = 0; word < 32; word++) {
        forget(name_length);
        if (word * 8 >= name_length)
            break;
        s->key.name[word] = to_lower_case(s->key.name[word]);
    }
    s->key.listener = listener->id;
    s->key.variant = dnssec_ok << 1 | !!(flags & FLAG_CD);
    s->event.time = bpf_ktime_get_ns();
    s->event.client_port = s->udp.source;
    s->event.listener = listener->id;
    s->event.is_ipv6 = is_ipv6;

    struct entry *entry = bpf_map_lookup_elem(&entries, &s->key);
    if (!entry || entry->expires <= s->event.time ||
        entry->clients && !has_client(s, entry->clients, is_ipv6)) {
        report(s, PASSED, query_length);
        return PASS;
    }
    __u64 serial = *(volatile __u64 *)&entry->serial;
    asm volatile("" ::: "memory");
    if (!(interface->groups >> masked(entry->group, 63) & 1))
        return PASS;
    // The reply goes to whoever sent the packet, so a forged address must not get past `acl`.
    if (entry->clients && way_back != LOOPBACK &&
        !has_client(s, ROUTED | interface->device, is_ipv6))
        return PASS;
    __u32 udp_size = opt_length ? read_u16(s->opt + 3) : 0;
    if (udp_size > entry->max_udp_size)
        udp_size = entry->max_udp_size;
    if (udp_size < CLASSIC_UDP_SIZE)
        udp_size = CLASSIC_UDP_SIZE;
    __u32 records_end = entry->length;
    __u32 length = sizeof(s->udp) + records_end + opt_length;
    if (records_end + opt_length > udp_size || ip_length + length > interface->mtu)
        return PASS;

    __u32 ttl = entry->kept_ttl ?: (entry->expires - s->event.time + 999999999) / 1000000000;
    __u32 record_count = entry->record_count;
    __builtin_memcpy(__builtin_assume_aligned(s->records, 8),
                     __builtin_assume_aligned(entry->contents.records, 8), sizeof(s->records));
    __builtin_memcpy(s->reply.words, entry->contents.reply, sizeof(entry->contents.reply));
    __builtin_memset(s->reply.words + 64, 0, sizeof(s->reply) - sizeof(entry->contents.reply));
    // The kernel reuses a removed entry's memory at once, so the copy counts only if it is still there.
    entry = bpf_map_lookup_elem(&entries, &s->key);
    if (!entry || entry->serial != serial)
        return PASS;

    __u8 *reply = s->reply.bytes;
    finish_records(s, record_count, ttl);
    *(__u16 *)reply = *(__u16 *)query;
    if (!dnssec_ok && !(flags & FLAG_AD))
        reply[3] &= ~FLAG_AD;
    // The client's spelling.
    name_length = *(volatile __u8 *)&s->key.name_length;
    if (name_length == 0 ||
        bpf_skb_load_bytes(skb, query_offset + DNS_HEADER, reply + DNS_HEADER, name_length))
        return PASS;
    if (opt_length) {
        __u8 *opt = reply + masked(records_end, MAX_REPLY);
        s->opt[3] = udp_size >> 8;
        s->opt[4] = udp_size;
        __builtin_memcpy(opt, s->opt, OPT);
        if (opt_length == OPT_WITH_COOKIE)
            __builtin_memcpy(opt + OPT, s->opt + OPT, OPT_WITH_COOKIE - OPT);
        reply[11]++;
    }

    // A hit that the daemon has no room to count is left to it.
    enum checksum checksum = check(skb, s, is_ipv6, ETH_HLEN + ip_length);
    if (checksum == WRONG || report(s, ANSWERED, query_length))
        return PASS;
    make_headers(s, is_ipv6, length, checksum);
    return send(skb, s, ip_length, length, way_back);
}

// As functions of their own, so that other traffic does not pay for saving their registers.
static __noinline int answer_ipv4(struct __sk_buff *skb) { return answer_in_family(skb, 0); }
static __noinline int answer_ipv6(struct __sk_buff *skb) { return answer_in_family(skb, 1); }

// Rules out most other traffic in a few instructions, if its headers can be read in place.
static __always_inline int is_other_traffic(struct __sk_buff *skb, __u32 protocol, __u32 ip_length) {
    __u8 *ip = (__u8 *)(long)skb->data + ETH_HLEN;
    struct udphdr *udp = (struct udphdr *)(ip + ip_length);
    if ((void *)(udp + 1) > (void *)(long)skb->data_end)
        return 0;
    return ip[protocol] != IPPROTO_UDP || !has_port[(__u8)bpf_ntohs(udp->dest)];
}

SEC("classifier")
int unloop_cache(struct __sk_buff *skb) {
    switch (skb->protocol) {
    case bpf_htons(ETH_P_IP):
        if (is_other_traffic(skb, offsetof(struct iphdr, protocol), sizeof(struct iphdr)))
            return PASS;
        return answer_ipv4(skb);
    case bpf_htons(ETH_P_IPV6):
        if (is_other_traffic(skb, offsetof(struct ipv6hdr, nexthdr), sizeof(struct ipv6hdr)))
            return PASS;
        return answer_ipv6(skb);
    default:
        return PASS;
    }
}

// It calls no helper that the kernel keeps for GPL programs.
char LICENSE[] SEC("license") = "Apache-2.0";
