"""Logs with the columns of public traces, and made-up rows."""

HELIOS = """\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
41,uAb,vcOne,16,64,2,COMPLETED,2020-05-04 08:00:00,2020-05-04 08:02:00,2020-05-04 10:02:00,7200,120
42,uCd,vcTwo,0,4,1,FAILED,2020-05-04 08:30:00,2020-05-04 08:30:00,2020-05-04 08:30:20,20,0
"""
SEREN = """\
job_id,user,node_num,gpu_num,cpu_num,type,state,submit_time,start_time,end_time,duration,queue,gpu_time
7,u1,1,8,128,SFT,FAILED,2023-04-02 01:00:00+08:00,2023-04-02 01:00:40+08:00,2023-04-02 01:02:20+08:00,100,40,800.0
8,u2,1,1,16,Eval,COMPLETED,2023-04-02 01:01:00+08:00,2023-04-02 01:01:07+08:00,2023-04-02 01:11:07+08:00,600,7,600.0
"""
KALOS = """\
job_id,user,node_num,gpu_num,cpu_num,mem_per_pod_GB,shared_mem_per_pod,state,submit_time,start_time,end_time,duration,queue
dlca,u1,4,32,480,500,100.0,FAILED,2023-06-01 09:00:00+00:00,2023-06-01 09:00:30+00:00,2023-06-01 09:01:30+00:00,90,30.0
dlcb,u1,4,32,480,500,100.0,CANCELLED,2023-06-01 09:05:00+00:00,,2023-06-01 09:06:00+00:00,60,
"""
OPENB = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p0,32000,65536,4,1000,,LS,Running,0,900,0
p1,3152,5600,1,470,,BE,Failed,50,700,100
p2,8000,30517,0,0,,BE,Succeeded,60,90,60
p3,8000,30517,1,810,,LS,Pending,70,95,
"""
PAI_JOBS = """\
job_id,num_inst,submit_time,num_cpu,num_gpu,gpu_type,duration,user
0,4.0,0,6.0,0.5,V100,800,a1
1,1.0,9,2.0,0.0,CPU,70,b2
"""
PAI_TASKS = """\
job_name,task_name,inst_num,status,start_time,end_time,plan_cpu,plan_mem,plan_gpu,gpu_type
j1,worker,2.0,Terminated,1000.0,1600.0,400.0,29.296875,200.0,P100
j2,tensorflow,1.0,Running,1300.0,,600.0,10.0,25.0,P100
j3,tensorflow,1.0,Waiting,,,600.0,10.0,25.0,P100
"""
DLRM = """\
instance_sn,role,app_name,cpu_request,cpu_limit,gpu_request,gpu_limit,memory_request,memory_limit,creation_time,scheduled_time,deletion_time
instance_0,HN,app_0,12,12,1,1,120.0,120.0,,,
instance_1,HN,app_0,12,12,1,1,120.0,120.0,,,500.0
instance_2,CN,app_1,48,48,0,0,240.0,240.0,200.0,230.0,1230.0
instance_3,HN,app_1,8,8,1,1,40.0,40.0,1000.0,1000.0,
"""
SPOT = """\
job_name,organization,gpu_model,cpu_request,gpu_request,worker_num,submit_time,duration,job_type
100,3,H800,20.0,2.0,6,0.0,1800.0,Spot
101,12,H800,4.0,0.5,1,60.0,30.0,HP
"""
SWF = """\
; Version: 2.2
; Computer: made up, with 512 processors
;
    1      0   10   3600  200  -1  -1  200  7200  1048576  1  5  1  -1  1  -1  -1  -1
    2     30    0    100    2  -1  -1    2    -1       -1  1  6  1  -1  2  -1  -1  -1
    2     30    0     40    2  -1  -1    2    -1       -1  2  6  1  -1  2  -1  -1  -1
    2     -1    9     60    2  -1  -1    2    -1       -1  3  6  1  -1  2  -1  -1  -1
    3     50   -1     -1   -1  -1  -1    4   600       -1  5  6  1  -1  2  -1  -1  -1
    4     70    0   12.5   -1  -1  -1    8   600       -1  0  6  1  -1  2  -1  -1  -1
"""


def _attempt(start, end, *gpus):
    servers = [{"ip": f"m{index}", "gpus": [f"gpu{each}" for each in range(count)]} for index, count in enumerate(gpus)]
    return {"start_time": f"2017-11-02 {start}", "end_time": end and f"2017-11-02 {end}", "detail": servers}


PHILLY = [
    {"jobid": name, "vc": "ab12", "user": "u", "submitted_time": f"2017-11-02 {at}", "attempts": attempts}
    for name, at, attempts in (
        ("twice", "10:00:00", [_attempt("10:01:00", "10:02:00", 8), _attempt("10:03:00", "10:13:00", 4, 4)]),
        ("never", "10:05:00", []),
        ("unended", "10:06:00", [_attempt("10:07:00", None, 1)]),
    )
]
