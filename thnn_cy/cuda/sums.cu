// Sums that many threads add to, and whose bits do not depend on the order of the terms.
//
// The terms are gone through twice. BOUND finds each sum's largest exponent, and ADD adds them as
// integers in units that suit it. So an outlier, an infinity or a NaN affects no other sum.

enum Phase { CLEAR, BOUND, ADD };

// Two words of `bits` bits each. The launch code leaves room above them for every term's carry.
struct Sum {
    u64 high, low;
    int top; // BIAS plus the largest exponent; 0 without terms; or NOT_FINITE
};

constexpr int BIAS = 2048, NOT_FINITE = 2 * BIAS;

// Under NOT_FINITE, `high` collects these. A NaN counts as both.
constexpr u64 PLUS_INFINITY = 1, MINUS_INFINITY = 2;

__device__ inline void contribute(Sum &sum, double term, idx phase, int bits)
{
    const bool finite = fabs(term) < infinity();
    if (phase == CLEAR) {
        sum = Sum{};
    } else if (term == 0) {
        return;
    } else if (phase == BOUND) {
        atomicMax(&sum.top, finite ? BIAS + ilogb(term) + 1 : NOT_FINITE);
    } else if (!finite) {
        atomicOr(&sum.high, (term < 0 ? 0 : PLUS_INFINITY) | (term > 0 ? 0 : MINUS_INFINITY));
    } else if (sum.top != NOT_FINITE) {
        const double units = ldexp(term, bits - (sum.top - BIAS)), high = rint(units);
        const long long low = (long long)rint(ldexp(units - high, bits));
        atomicAdd(&sum.high, (u64)(long long)high);
        if (low) atomicAdd(&sum.low, (u64)low);
    }
}

__device__ inline double total_of(const Sum &sum, int bits)
{
    if (sum.top == NOT_FINITE)
        return (sum.high & PLUS_INFINITY ? infinity() : 0) -
               (sum.high & MINUS_INFINITY ? infinity() : 0);
    const double units = (double)(long long)sum.high + ldexp((double)(long long)sum.low, -bits);
    return ldexp(units, sum.top - BIAS - bits);
}
