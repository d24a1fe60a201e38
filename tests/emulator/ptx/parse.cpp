/* Reading PTX as nvcc writes it, with one statement on a line. Anything else is a fault. */
#include <fstream>
#include <string.h>

#include "../machine.h"
#include "code.h"

namespace emulator::ptx {

using words = std::vector<std::string>;

static words words_of(const std::string &line) {
    static const char gaps[] = " \t,;{}[]|()";
    words found;
    for (size_t end = 0, first = 0; (first = line.find_first_not_of(gaps, end)) != line.npos;) {
        end = line.find_first_of(gaps, first);
        found.push_back(line.substr(first, end - first));
    }
    return found;
}

static bool starts_with(const std::string &text, const char *start) {
    return text.compare(0, strlen(start), start) == 0;
}

/* Shared memory that several kernels use is declared before them all, so each gets those lines. */
listing::listing(const char *path) {
    std::ifstream file(path);
    words common, ignored, *lines = &ignored;
    int current = 0;
    for (std::string line; getline(file, line);) {
        line = line.substr(0, line.find("//"));
        if (starts_with(line, "Fatbin")) {
            lines = &ignored;
            common.clear();
        } else if (starts_with(line, ".target sm_")) {
            current = std::stoi(line.substr(strlen(".target sm_")));
            architecture = std::max(architecture, current);
        } else if (starts_with(line, ".shared") && lines == &ignored) {
            common.push_back(line);
        } else if (line.find(".entry ") != line.npos && current == architecture) {
            lines = &(kernels[words_of(line).back()] = common);
        } else if (lines != &ignored) {
            lines->push_back(line);
        }
    }
    if (kernels.empty())
        fault("the file of PTX is missing, or has no kernel");
}

namespace {

class parser {
  public:
    explicit parser(const std::string &name) {
        result.name = name;
        result.most_threads = MOST_THREADS;
        for (const char *special : {"%tid.x", "%ctaid.x", "%ntid.x", "%nctaid.x"})
            register_named(special);
    }

    void take(const std::string &line) {
        const words parts = words_of(line);
        text = line;
        if (parts.empty())
            return;
        if (parts[0][0] == '.')
            declare(parts);
        else if (parts[0].back() == ':')
            labels[parts[0].substr(0, parts[0].size() - 1)] = result.code.size();
        else
            add_instruction(parts);
    }

    kernel finish() {
        for (const auto &[index, label] : branches)
            result.code[index].target = labels.at(label);
        result.registers = registers.size();
        return result;
    }

  private:
    [[noreturn]] void refuse(const char *what) const {
        fault((result.name + " has " + what + ": " + text).c_str());
    }

    /* `.param` and `.shared` go on with: .align N .TYPE NAME [COUNT] */
    void declare(const words &parts) {
        const auto bytes = [&] {
            return std::stoul(parts.at(3).substr(2)) / 8 *
                   (parts.size() > 5 ? std::stoul(parts[5]) : 1);
        };
        if (parts[0] == ".param" && parts[1] == ".align" && result.parameter_bytes == 0) {
            result.parameter_bytes = bytes();
            symbols[parts[4]] = PARAMETERS_START;
        } else if (parts[0] == ".shared") {
            result.shared_bytes += -result.shared_bytes % std::stoul(parts.at(2));
            symbols[parts.at(4)] = SHARED_START + result.shared_bytes;
            result.shared_bytes += bytes();
        } else if (parts[0] == ".maxntid") {
            result.most_threads = (unsigned)std::stoul(parts.at(1));
        } else if (parts[0] != ".reg" && parts[0] != ".pragma" && parts[0] != ".minnctapersm") {
            refuse("a directive that the interpreter does not know");
        }
    }

    int register_named(const std::string &name) {
        return registers.emplace(name, (int)registers.size()).first->second;
    }

    uint64_t value_of(const std::string &word) const {
        if (const auto symbol = symbols.find(word); symbol != symbols.end())
            return symbol->second;
        const bool is_real = starts_with(word, "0f") || starts_with(word, "0d");
        char *end = nullptr;
        const uint64_t value = strtoull(word.c_str() + (is_real ? 2 : 0), &end, is_real ? 16 : 0);
        if (*end != '\0' && *end != 'U')
            refuse("an operand that the interpreter does not know");
        return value;
    }

    /* nvcc's own registers end in a number, but for this one. */
    int operand(const std::string &word) {
        if (word[0] == '%' && !registers.count(word) && !isdigit(word.back()) && word != "%temp")
            refuse("a special register that the interpreter does not know");
        if (word[0] == '%' || word == "_")
            return register_named(word);
        const uint64_t value = value_of(word);
        const int constant = register_named(std::to_string(value));
        result.constants[constant] = value;
        return constant;
    }

    /* A `mov` with braces joins two halves, or takes them apart. */
    std::string opcode_of(const std::string &word) const {
        const size_t brace = text.find('{', text.find(word));
        if (!starts_with(word, "mov.") || brace == text.npos)
            return word;
        return (brace < text.find(',') ? "split" : "join") + word.substr(strlen("mov"));
    }

    static flow flow_of(const std::string &opcode) {
        if (starts_with(opcode, "bra"))
            return flow::BRANCH;
        if (opcode == "ret")
            return flow::EXIT;
        if (opcode == "bar.sync")
            return flow::MEET_CTA;
        return opcode.find(".sync") != opcode.npos ? flow::MEET_LANES : flow::NEXT;
    }

    void add_instruction(words parts) {
        instruction code = {};
        code.text = text;
        code.guard = -1;
        if (parts[0][0] == '@') {
            code.is_negated = parts[0][1] == '!';
            code.guard = register_named(parts[0].substr(code.is_negated ? 2 : 1));
            parts.erase(parts.begin());
        }
        const std::string opcode = opcode_of(parts[0]);
        code.then = flow_of(opcode);
        code.run = arithmetic_effect(opcode);
        code.run = code.run ? code.run : warp_effect(opcode);
        code.run = code.run ? code.run : memory_effect(opcode, &code);
        const bool meets = code.then == flow::MEET_CTA || code.then == flow::MEET_LANES;
        if (!code.run || parts.size() > 1 + std::size(code.operands) || (meets && code.guard >= 0))
            refuse("an instruction that the interpreter does not know");
        if (code.then == flow::BRANCH)
            branches[result.code.size()] = parts.at(1);
        for (size_t k = 1; k < parts.size() && code.then != flow::BRANCH; k++) {
            const size_t plus = parts[k].find('+');
            if (plus != std::string::npos)
                code.offset = std::stoll(parts[k].substr(plus + 1));
            code.operands[code.operand_count++] = operand(parts[k].substr(0, plus));
        }
        if (code.offset != 0 && code.bytes == 0)
            refuse("an offset outside an address");
        result.code.push_back(code);
    }

    kernel result = {};
    std::string text;
    std::map<std::string, int> registers;
    std::map<std::string, uint64_t> symbols;
    std::map<std::string, size_t> labels;
    std::map<size_t, std::string> branches;
};

} // namespace

kernel listing::parse(const std::string &name) const {
    const auto found = kernels.find(name);
    if (found == kernels.end())
        fault(("the file of PTX lacks " + name).c_str());
    parser reader(name);
    for (const std::string &line : found->second)
        reader.take(line);
    return reader.finish();
}

} // namespace emulator::ptx
