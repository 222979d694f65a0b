# The names that the binding uses from the C ABI and the compiler. The headers
# give the layouts.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libcpp cimport bool
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector

cdef extern from "SparseAttn/Runtime/Runtime.h" nogil:
    const int64_t SPARSE_ATTN_NO_BOUND

    ctypedef enum DLDeviceType:
        kDLCPU
        kDLCUDA
    ctypedef struct DLDevice:
        DLDeviceType device_type
        int device_id
    ctypedef struct DLDataType:
        uint8_t code
        uint8_t bits
        uint16_t lanes
    ctypedef struct DLTensor:
        DLDevice device
        int ndim
        DLDataType dtype
        int64_t *shape

    ctypedef enum SparseAttnStatus:
        SparseAttnSuccess
        SparseAttnInvalidType
        SparseAttnDeviceError
    const char *sparseAttnLastError()

    ctypedef struct SparseAttnContext:
        DLDevice device
        void *stream
        void *workspace
        size_t workspace_bytes
        size_t *workspace_needed
        int32_t num_threads
        bool validate
    SparseAttnContext sparseAttnContextDefaults(DLDevice)

    ctypedef struct SparseAttnStemSchedule:
        float alpha
        float k_block_num_rate_medium
        int32_t k_block_num_bias_medium
        float k_block_num_rate_large
        int32_t k_block_num_bias_large
    ctypedef struct SparseAttnTopK:
        int32_t budget
        SparseAttnStemSchedule schedule
        bool scheduled
        bool lowest_index
    ctypedef struct SparseAttnPolicy:
        int32_t first, window, all_up_to, num_top_k
        bool diagonal
        SparseAttnTopK *top_k
    void sparseAttnPolicyUnite(SparseAttnPolicy *, const SparseAttnPolicy *)

    ctypedef const DLTensor *Tensor "const DLTensor *"

    ctypedef struct SparseAttnBatch:
        Tensor q, k_cache, v_cache, block_tables, seq_lens, cu_seqlens_q
        int64_t max_seqlen_q, max_seqlen_k, max_total_keys
        int32_t block_size

    ctypedef struct SparseAttnStemScoresArgs:
        SparseAttnBatch batch
        Tensor scores
        float lambda_mag
    SparseAttnStemScoresArgs sparseAttnStemScoresDefaults()
    SparseAttnStatus sparseAttnStemScores(
        const SparseAttnContext *, const SparseAttnStemScoresArgs *)

    ctypedef struct SparseAttnSelectArgs:
        Tensor scores, seq_lens, cu_seqlens_q, q_seq_lens, num_prompt_tokens, mask
        int64_t max_seqlen_q, max_seqlen_k
        int32_t block_size
        SparseAttnPolicy policy
    SparseAttnSelectArgs sparseAttnSelectDefaults()
    SparseAttnStatus sparseAttnSelect(
        const SparseAttnContext *, const SparseAttnSelectArgs *)

    ctypedef struct SparseAttnStemTpdArgs:
        Tensor block_logits, q_seq_lens, kv_seq_lens, num_prompt_tokens, mask
        int32_t block_size, initial_blocks, window_size
        SparseAttnStemSchedule schedule
    SparseAttnStemTpdArgs sparseAttnStemTpdDefaults()
    SparseAttnStatus sparseAttnStemTpd(
        const SparseAttnContext *, const SparseAttnStemTpdArgs *)

    ctypedef struct SparseAttnPagedPrefillArgs:
        SparseAttnBatch batch
        Tensor alibi_slopes, mask, num_prompt_tokens, out, lse
        float scale, lambda_mag
        bool has_scale, has_policy
        SparseAttnPolicy policy
    SparseAttnPagedPrefillArgs sparseAttnPagedPrefillDefaults()
    SparseAttnStatus sparseAttnPagedPrefill(
        const SparseAttnContext *, const SparseAttnPagedPrefillArgs *)

    ctypedef enum SparseAttnTopKVariant:
        pass
    ctypedef struct SparseAttnTopKRows:
        Tensor logits, block_tables, indices, values
        int64_t max_seqlen
        int32_t k, page_size, max_cluster_size
        SparseAttnTopKVariant variant
        bool any_order

    ctypedef struct SparseAttnTopKDecodeArgs:
        SparseAttnTopKRows rows
        Tensor seq_lens
        int32_t next_n
    SparseAttnTopKDecodeArgs sparseAttnTopKDecodeDefaults()
    SparseAttnStatus sparseAttnTopKPerRowDecode(
        const SparseAttnContext *, const SparseAttnTopKDecodeArgs *)

    ctypedef struct SparseAttnTopKPrefillArgs:
        SparseAttnTopKRows rows
        Tensor row_starts, row_ends, request_ids
        bool relative
    SparseAttnTopKPrefillArgs sparseAttnTopKPrefillDefaults()
    SparseAttnStatus sparseAttnTopKPerRowPrefill(
        const SparseAttnContext *, const SparseAttnTopKPrefillArgs *)

    ctypedef SparseAttnStatus (*SparseAttnEntry)(
        const SparseAttnContext *, const DLTensor *, DLTensor *) noexcept

cdef extern from "SparseAttn/Runtime/Checks.h" namespace "sparse_attn" nogil:
    string describe(DLDataType)

cdef extern from "SparseAttn/Compiler/Program.h" namespace "sparse_attn" nogil:
    cdef cppclass CompileOptions:
        string sourceName, entry
        bool optimize
    cdef cppclass Parameter "sparse_attn::Program::Parameter":
        string name
        DLDataType type
        bool isWritten
    cdef cppclass Program:
        @staticmethod
        optional[Program] compile(const string &, const CompileOptions &, string &) except +
        string name
        vector[Parameter] arguments, results
        SparseAttnEntry entry
    cdef cppclass ResultTensors:
        ResultTensors(const Program &) except +
        DLTensor *data()
        const vector[int64_t] &shape(size_t)
