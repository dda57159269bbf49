#include <gmock/gmock.h>

#include "tests/launch/process/process.h"

namespace redco {
namespace {

using ::testing::AnyOf;
using ::testing::HasSubstr;

constexpr const char* kWindow = "REDCO_SHM_DISABLE=0";
constexpr const char* kNoWindow = "REDCO_SHM_DISABLE=1";

std::vector<std::string> job(std::vector<std::string> prefix, int ranks, const std::string& check) {
  prefix.insert(prefix.end(), {this_program(), "--ranks", std::to_string(ranks), check});
  return prefix;
}

// Returns what the ranks print.
std::string pass(const std::vector<std::string>& command) {
  Process process(command);
  EXPECT_EQ(process.wait(), 0);
  EXPECT_EQ(process.errors(), "");
  return process.output();
}

std::string failure_of(const std::vector<std::string>& command) {
  Process process(command);
  EXPECT_EQ(process.wait(), 1);
  return process.errors();
}

TEST(Mpi, OneRankKeepsTheContract) { EXPECT_EQ(pass(job({}, 1, "contract")), "0/1 "); }

TEST(Mpi, TheWindowKeepsTheContract) {
  EXPECT_EQ(pass(job({kWindow}, 2, "contract")), "0/2 1/2 ");
  EXPECT_EQ(pass(job({kWindow}, 6, "contract")), "0/6 1/6 2/6 3/6 4/6 5/6 ");
}

TEST(Mpi, MpiAloneKeepsTheContract) { EXPECT_EQ(pass(job({kNoWindow}, 5, "contract")), "0/5 1/5 2/5 3/5 4/5 "); }

TEST(Mpi, TcpKeepsTheContract) {
  EXPECT_EQ(pass(job({kNoWindow, "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo"}, 3, "contract")),
            "0/3 1/3 2/3 ");
}

// MPI takes each of its daemons for a host. The stand-in for ssh starts them on this machine.
TEST(Mpi, TwoHostsMixBothRoutes) {
  const ScratchFolder folder;
  const Path agent = folder.write("agent", "#!/bin/sh\nshift\nTMPDIR=$(mktemp -d \"$0-XXXX\") exec sh -c \"$*\"\n");
  std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
  EXPECT_EQ(pass(job({"OMPI_MCA_plm_rsh_agent=" + agent.string(), "OMPI_MCA_plm_rsh_no_tree_spawn=1",
                      "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=lo",
                      "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_rtc=^hwloc", REDCO_MPIRUN, "--allow-run-as-root",
                      "--bind-to", "none", "--host", "127.0.0.2:2,127.0.0.3:3"},
                     5, "contract")),
            "0/2 1/2 0/3 1/3 2/3 ");
}

TEST(Mpi, TransfersMayExceedTwoGibibytes) {
  for (const char* route : {kWindow, kNoWindow}) pass(job({route}, 2, "long"));
}

TEST(Mpi, CountsThatDifferAreAnError) {
  EXPECT_THAT(failure_of(job({kWindow}, 2, "unequal")), HasSubstr("bytes, but rank"));
  EXPECT_THAT(failure_of(job({kNoWindow}, 2, "unequal")), AnyOf(HasSubstr("bytes, but rank"), HasSubstr("truncated")));
}

TEST(Mpi, GroupsMustAgree) { EXPECT_THAT(failure_of(job({}, 2, "disagree")), HasSubstr("disagree on their group")); }

}  // namespace
}  // namespace redco
