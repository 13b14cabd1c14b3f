//go:build !windows

package main

import (
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
)

// likesSevens pays for a completion that starts with 7, and keeps what it is asked.
const likesSevens = `while read -r line; do
	printf '%s\n' "$line" >>asked.jsonl
	case $line in *'"completion":"7'*) echo '{"reward": 1}';; *) echo '{"reward": 0}';; esac
done`

func TestRewardCommandTeachesWithoutAnswers(t *testing.T) {
	taught(t)
	write(t, "reward.sh", likesSevens)
	write(t, "tasks.jsonl", `{"prompt": "5+1=", "tests": [1]} {"prompt": "5+3=", "tests": [3]}`)
	write(t, "test.jsonl", `{"prompt": "5+1=", "tests": [9]}`)
	const line = "rl -model sft -out run -steps 40 -prompts 4 -updates 2 -rate 1e-3 -eval test.jsonl -eval-samples 50 " +
		"tasks.jsonl"
	before, after := lastChange(t, "held-out reward",
		toygpt(t, line, "-max-tokens", "2", "-reward-command", "sh reward.sh"))
	require.Greater(t, after, before+0.5)
	asked := strings.Split(strings.TrimSpace(read(t, "asked.jsonl")), "\n")
	require.Len(t, asked, 40*4*8+2*51)
	for _, field := range []string{`"completion":"\d"`, `"prompt":"5\+1="`, `"tests":\[9\]`, `"truncated":false`} {
		require.Regexp(t, field, asked[0])
	}

	write(t, "tasks.jsonl", strings.Replace(read(t, "tasks.jsonl"), "[3]", "[4]", 1))
	_, _, err := try(t, line, "-max-tokens", "2", "-reward-command", "sh reward.sh", "-resume")
	require.ErrorContains(t, err, "the digest of the tasks' rows was")
}

func TestRewardCommandThatFailsLosesNoStep(t *testing.T) {
	taught(t)
	const line = "rl -model sft -steps 3 -prompts 2 -group 2 -reward exact,command=0.5 sums.jsonl -out"
	const answer = `read -r line; echo '{"reward": 1}'`
	write(t, "reward.sh", `while read -r line; do echo '{"reward": 1}'; done`)
	toygpt(t, line, "unbroken", "-reward-command", "sh reward.sh")
	sound := read(t, "reward.sh")
	for name, c := range map[string]struct{ failure, want string }{
		"exits":    {"exit 3", "exit status 3"},
		"nonsense": {"echo great", `it wrote "great"`},
		"hangs":    {"sleep 600", "no answer within 1s"},
	} {
		write(t, "reward.sh", "for i in 1 2 3 4 5; do "+answer+"; done; read -r line; "+c.failure)
		_, _, err := try(t, line, name, "-reward-command", "sh reward.sh", "-reward-timeout", "1s")
		require.ErrorContains(t, err, `reward "command"`)
		require.ErrorContains(t, err, c.want)
		metadata, err := nn.ReadMetadata(name)
		require.NoError(t, err)
		require.Equal(t, "1", metadata["step"])

		write(t, "reward.sh", sound)
		toygpt(t, line, name, "-reward-command", "sh reward.sh", "-resume")
		requireSameRun(t, "unbroken", name)
	}
}

func TestNothingSavedOrShownHoldsARewardsCommand(t *testing.T) {
	taught(t)
	write(t, "reward.sh", `while read -r line; do echo "{\"reward\": ${#line}}"; done`)
	stdout, stderr, err := try(t, "rl -model sft -lora 2 -steps 2 -out runs/a -eval sums.jsonl sums.jsonl",
		"-reward-command", "sh reward.sh --api-key=SECRET")
	require.NoError(t, err)
	toygpt(t, "merge -model runs/a -out runs/merged")
	require.NotContains(t, stdout+stderr, "SECRET")
	require.NoError(t, fs.WalkDir(os.DirFS("."), "runs", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			require.False(t, strings.Contains(read(t, path), "SECRET"), path)
		}
		return err
	}))
	metadata, err := nn.ReadMetadata("runs/merged")
	require.NoError(t, err)
	require.Empty(t, metadata)

	_, _, err = try(t, "rl -model sft -out runs/a -resume -steps 3 sums.jsonl", "-reward-command", "sh reward.sh other")
	require.ErrorContains(t, err, "the digest of the programs was")
}

func TestSeveralRewardCommandsAllCount(t *testing.T) {
	taught(t)
	write(t, "reward.sh", `while read -r line; do echo "{\"reward\": $1}"; done`)
	toygpt(t, "rl -model sft -steps 1 -out run sums.jsonl", "-reward-command", "sh reward.sh 1", "-reward-command",
		"sh reward.sh 10")
	m := metricsOf(t, "run")[0]
	require.Equal(t, []float64{1, 10, 11}, []float64{m["reward/command"], m["reward/command2"], m["reward"]})
}

func TestAResumedRunKeepsTheDefaultRewardBesideACommand(t *testing.T) {
	taught(t)
	write(t, "reward.sh", likesSevens)
	const line = "rl -model sft -out run sums.jsonl -reward-command"
	toygpt(t, line, "sh reward.sh", "-steps", "1", "-reward", "exact")
	toygpt(t, line, "sh reward.sh", "-steps", "2", "-resume")
	require.Contains(t, metricsOf(t, "run")[1], "reward/exact")
}

func TestAnEvaluationShowsWhatIsUnscored(t *testing.T) {
	taught(t)
	write(t, "reward.sh", `while read -r line; do
	case $line in *'"prompt":"0+'*) echo '{"reward": null}';; *) echo '{"reward": 1}';; esac
done`)
	stdout := toygpt(t, "rl -model sft -steps 1 -out run -eval sums.jsonl sums.jsonl", "-reward-command", "sh reward.sh")
	require.Contains(t, stdout, "held-out reward: 1.00 (25% unscored) -> 1.00 (25% unscored)\n")
}

// saysNo asks once more, and pays if the model then says no.
const saysNo = `while read -r line; do
	episode=${line#*'"episode":'}
	episode=${episode%%[,\}]*}
	case $line in
	*again*'"content":"no"'*) echo "{\"episode\": $episode, \"reward\": 1}";;
	*again* | *'"truncated":true'*) echo "{\"episode\": $episode, \"reward\": 0}";;
	*) echo "{\"episode\": $episode, \"messages\": [{\"role\": \"user\", \"content\": \"again\"}]}";;
	esac
done`

func TestAnEnvironmentCommandTeachesAndAFailingOneLosesNoStep(t *testing.T) {
	chatModel(t)
	var chats string
	for _, word := range []string{"yes", "no", "so"} {
		chats += `{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes"},
			{"role": "user", "content": "again"}, {"role": "assistant", "content": "` + word + `"}]}`
	}
	write(t, "chats.jsonl", chats)
	toygpt(t, "sft -model base -out chat -steps 150 -rate 1e-2 chats.jsonl")
	write(t, "tasks.jsonl", `{"messages": [{"role": "user", "content": "hi"}]}`)
	write(t, "game.sh", saysNo)
	const line = "rl -model chat -steps 40 -prompts 2 -rate 2e-3 -eval tasks.jsonl -eval-samples 30 tasks.jsonl " +
		"-environment-command"
	before, after := lastChange(t, "held-out reward", toygpt(t, line, "sh game.sh", "-out", "run", "-lag", "1"))
	require.Less(t, before, 0.6)
	require.Greater(t, after, 0.9)

	write(t, "game.sh", strings.Replace(saysNo, "do\n", "do\n[ $((n += 1)) -gt 140 ] && exit 3\n", 1))
	_, _, err := try(t, line, "sh game.sh", "-out", "failed")
	require.ErrorContains(t, err, "exit status 3")
	require.ErrorContains(t, err, "step 2 is saved")
}

func TestSecondCtrlCEndsARunWhoseRewardHangs(t *testing.T) {
	requireCtrlCEndsTheReward(t, "rl -model sft -out run sums.jsonl -reward-command")
}

func TestCtrlCEndsAnEvaluationWhoseRewardHangs(t *testing.T) {
	requireCtrlCEndsTheReward(t, "eval -model sft sums.jsonl -reward-command")
}

func requireCtrlCEndsTheReward(t *testing.T, line string) {
	taught(t)
	self, err := os.Executable()
	require.NoError(t, err)
	write(t, "reward.sh", "read -r line; while kill -s INT $PPID; do sleep 0.05; done; sleep 600")
	cmd := exec.CommandContext(t.Context(), self, append(strings.Fields(line), "sh reward.sh")...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), asCommand+"=1"), 10*time.Second
	start := time.Now()
	output, _ := cmd.CombinedOutput() // which waits for the reward too, since that shares the stream
	require.Equal(t, interruptedStatus, cmd.ProcessState.ExitCode(), string(output))
	require.Less(t, time.Since(start), cmd.WaitDelay, "the reward command has outlived toygpt")
}

func TestSignalledProcessResumesExactly(t *testing.T) {
	// Under nohup, toygpt would inherit that hang-ups are ignored, unless this process handles them.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	taught(t)
	self, err := os.Executable()
	require.NoError(t, err)
	// The reward signals toygpt's whole group in the middle of the second step, as a terminal would.
	write(t, "reward.sh", `n=0
while read -r line; do
	n=$((n+1))
	if [ $n = 6 ] && [ -n "$SIGNAL" ]; then kill -s $SIGNAL -- -$PPID; sleep 0.2; fi
	case $line in *'"completion":"1'*) echo '{"reward": 1}';; *) echo '{"reward": 0}';; esac
done`)
	args := append(strings.Fields("rl -model sft -steps 40 -prompts 2 -group 2 sums.jsonl -reward-command"),
		"sh reward.sh", "-out")
	toygpt(t, "", append(args, "unbroken")...)
	for name, status := range map[string]int{"INT": 130, "USR1": 130, "HUP": 130, "KILL": -1} {
		cmd := exec.CommandContext(t.Context(), self, append(args, name)...)
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), asCommand+"=1", "SIGNAL="+name), &syscall.SysProcAttr{Setpgid: true}
		output, _ := cmd.CombinedOutput()
		require.Equal(t, status, cmd.ProcessState.ExitCode(), string(output))
		if status > 0 {
			require.Contains(t, string(output), "which is saved in "+name)
		}
		toygpt(t, "", append(args, name, "-resume")...)
		requireSameRun(t, "unbroken", name)
	}
}
